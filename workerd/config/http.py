"""The files that `http:` names: its tokens and its certificate."""

import hashlib
import re
from typing import TYPE_CHECKING, Literal

from workerd.core.catalog import Http
from workerd.core.errors import CatalogError

if TYPE_CHECKING:
    import ssl

Right = Literal["submit", "read", "operate"]
Tokens = dict[bytes, frozenset[Right]]  # by digest, so a lookup's time tells nothing of a token

_LIMITS: dict[str, Right] = {"submit": "submit", "read": "read"}
_EVERY_RIGHT: frozenset[Right] = frozenset({"submit", "read", "operate"})
_SHORTEST = 16
_MAKE_ONE = "make one with: python3 -c 'import secrets; print(secrets.token_urlsafe())'"


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def read_tokens(file: str) -> Tokens:
    """No message quotes the file: any word of it may be a token."""
    try:
        with open(file, encoding="utf-8-sig") as opened:
            lines = opened.read().splitlines()
    except OSError as error:
        raise CatalogError(
            f"http.token_file: {file} cannot be read: {error.strerror}. "
            f"It holds a token a line; {_MAKE_ONE}"
        ) from None
    except UnicodeDecodeError:
        raise CatalogError(f"http.token_file: {file} is not UTF-8; save it as UTF-8") from None
    tokens: Tokens = {}
    for number, line in enumerate(lines, 1):
        if words := re.sub(r"(^|\s)#.*", "", line).split():
            try:
                if digest(words[0]) in tokens:
                    raise ValueError("this token is on an earlier line too; remove one")
                tokens[digest(words[0])] = _rights(words[0], " ".join(words[1:]))
            except ValueError as error:
                raise CatalogError(f"{file}:{number}: {error}") from None
    if not tokens:
        raise CatalogError(f"http.token_file: {file} holds no token; {_MAKE_ONE}")
    return tokens


def _rights(token: str, limits: str) -> frozenset[Right]:
    if not re.fullmatch(r"[A-Za-z0-9._~+/-]+=*", token):
        raise ValueError("a token has only letters, digits and . _ ~ + / -, with no quotes or name")
    if len(token) < _SHORTEST:
        raise ValueError(f"a token under {_SHORTEST} characters can be guessed; {_MAKE_ONE}")
    words = limits.lower().replace(",", " ").split()
    if set(words) - _LIMITS.keys():
        raise ValueError("only `submit`, `read` or a # comment may follow a token")
    return frozenset(_LIMITS[word] for word in words) or _EVERY_RIGHT


def load_certificate(http: Http, into: "ssl.SSLContext | None" = None) -> "ssl.SSLContext | None":
    if not http.certificate:
        if http.private_key:
            raise CatalogError("http.private_key: it needs http.certificate too")
        return None
    import ssl

    context = into or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key = http.private_key
    try:
        context.load_cert_chain(http.certificate, key or None, password="")  # never a prompt
    except OSError as error:
        cause = error.strerror
        if isinstance(error, ssl.SSLError):
            cause = "they must be a PEM chain and its own key, with no passphrase"
        raise CatalogError(
            f"http.certificate: {http.certificate} and the key in {key or 'the same file'} "
            f"cannot be used: {cause}"
        ) from None
    return context


def check_files(http: Http | None) -> list[str]:
    """What would keep the daemon from starting."""
    try:
        if http and http.token_file:
            read_tokens(http.token_file)
            load_certificate(http)
    except CatalogError as error:
        return list(error.problems)
    return []
