"""Which addresses grab and callbacks may reach. Rules only, with no I/O."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from urllib.parse import urlsplit

from workerd.core.errors import quoted

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# What `is_global` lets through in some or all versions of Python.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host agent
        "192.0.0.0/24",
        "192.88.99.0/24",
        "224.0.0.0/4",
        "2001::/23",
        "2002::/16",  # 6to4, which wraps any IPv4 address
        "3fff::/20",
    )
]
_SCHEME_PORTS = {"": None, "http": 80, "https": 443}


def _unmapped(address: Address) -> Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_public(address: Address) -> bool:
    address = _unmapped(address)
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def _canonical(name: str) -> str:
    return name.rstrip(".").lower().encode("idna").decode()


def _rule(entry: str) -> tuple[str | Network, int | None]:
    """A host name or a network, and the only port if there is one."""
    entry = entry.strip()
    with suppress(ValueError):
        return ip_network(entry, strict=False), None
    with suppress(ValueError, KeyError):
        url = urlsplit(entry if "://" in entry else f"//{entry}")
        port = _SCHEME_PORTS[url.scheme] if url.port is None else url.port
        if url.hostname and url.path in ("", "/") and not set(entry) & set("@?#*, "):
            with suppress(ValueError):
                return ip_network(url.hostname), port
            return _canonical(url.hostname), port
    raise ValueError(
        f"outbound.allow: {quoted(entry)} is not a host; "
        "write shop.internal, 127.0.0.1:8080, [::1]:8080 or 10.0.0.0/8"
    )


class AddressRules:
    """Public addresses, and whatever `outbound.allow` lists."""

    def __init__(self, allow: Iterable[str]) -> None:
        self._rules = [_rule(entry) for entry in allow]

    def _listed(self, port: int) -> list[str | Network]:
        return [host for host, only_port in self._rules if only_port in (None, port)]

    def lists_name(self, host: str, port: int) -> bool:
        return host.rstrip(".").lower() in self._listed(port)

    def permit(self, host: str, address: Address, port: int) -> bool:
        """Whether `address`, which `host` is or resolved to, may be connected to."""
        if is_public(address) or self.lists_name(host, port):
            return True
        networks = (listed for listed in self._listed(port) if not isinstance(listed, str))
        return any(_unmapped(address) in network for network in networks)


def refusal(host: str, port: int) -> str:
    place = quoted(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", 300)
    return (
        f"{place} is not a public address, and only those may be reached; "
        "to permit it, list it under outbound.allow in the catalog"
    )
