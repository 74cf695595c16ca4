"""The `store:` URL. It may hold a password, so no message repeats any of it unchecked."""

import os
import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from workerd.core.errors import CatalogError

# A server that has vanished must be noticed well within a lease.
_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}
_MALFORMED = (
    "store: the URL is malformed or has an unknown parameter; write each of @ / ? % and space in "
    "a name or password as %40 %2F %3F %25 and %20"
)


class Address:
    def __init__(self, url: str) -> None:
        self.settings = _DEFAULTS | _parse(url)  # for libpq
        hosts = self.settings.get("host") or self.settings.get("hostaddr")
        hosts = hosts or os.environ.get("PGHOST", "")
        if "," in hosts:
            self.settings.setdefault("target_session_attrs", "read-write")
        port = f":{self.settings['port']}" if self.settings.get("port") else ""
        self.name = f"postgresql://{hosts}{port}/{self.settings.get('dbname', '')}"

    def explain(self, cause: str) -> str:
        return f"{self.name}: {' '.join(cause.split())}"


def _parse(url: str) -> dict[str, str]:
    # With a stray @, part of the password would be taken for the host, and shown.
    if "@" in re.sub(r"^\w+://([^@/]*@)?", "", url):
        raise CatalogError(_MALFORMED)
    try:
        return {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (ProgrammingError, UnicodeError):
        raise CatalogError(_MALFORMED) from None
