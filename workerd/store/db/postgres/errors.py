"""Why a server that is up cannot be used. Waiting cures none of these."""

from workerd.core.errors import StoreError


class LoginRefused(StoreError):
    """The server turned the login down. libpq tells why only in words."""


class PasswordMissing(LoginRefused):
    """The server asked for a password, and there is none."""


class NotAskedForPassword(LoginRefused):
    """The server refused before any password came into it, as its `pg_hba.conf` may have it."""


class ServerTooOld(StoreError):
    pass


class WrongEncoding(StoreError):
    pass
