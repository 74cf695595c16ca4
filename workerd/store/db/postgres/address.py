"""The `store:` URL. It may hold a password, so no message repeats any of it unchecked."""

import os
import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from workerd.core.errors import CatalogError

# A server that has vanished must be noticed well within a lease.
_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 3,
    "tcp_user_timeout": 5000,
}


def settings_of(url: str) -> dict[str, str]:
    advice = "write each of @ / ? % and space in a name or password as %40 %2F %3F %25 and %20"
    try:
        # With a stray @, part of the password would be taken for the host, and shown.
        if "@" in re.sub(r"^\w+://([^@/]*@)?", "", url):
            raise ProgrammingError
        given = conninfo_to_dict(url)
    except (ProgrammingError, UnicodeError):
        raise CatalogError(
            f"store: the URL is malformed or has an unknown parameter; {advice}"
        ) from None
    return {name: str(value) for name, value in (_DEFAULTS | given).items()}


def name_of(settings: dict[str, str]) -> str:
    host = settings.get("host") or settings.get("hostaddr") or os.environ.get("PGHOST", "")
    port = f":{settings['port']}" if settings.get("port") else ""
    return f"postgresql://{host}{port}/{settings.get('dbname', '')}"
