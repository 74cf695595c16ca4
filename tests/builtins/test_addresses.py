"""The rules as a pure function: nothing here opens a socket."""

import random
from ipaddress import ip_address, ip_network

import pytest

from workerd.builtins.addresses import AddressRules, is_public

NOT_PUBLIC = """
0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12
192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4
240.0.0.0/4 ::/96 ::1/128 64:ff9b:1::/48 100::/64 2001::/32 2001:db8::/32 2002::/16 fc00::/7
fe80::/10 fec0::/10 ff00::/8
"""


@pytest.mark.parametrize("network", [ip_network(text) for text in NOT_PUBLIC.split()], ids=str)
def test_no_special_address_is_public_in_any_wrapping(network):
    draw = random.Random(str(network))
    for index in (0, -1, *(draw.randrange(network.num_addresses) for _ in range(50))):
        address = network[index]
        wrappings = ("", "::ffff:", "64:ff9b::", "::") if address.version == 4 else ("",)
        assert not any(is_public(ip_address(f"{prefix}{address}")) for prefix in wrappings)


@pytest.mark.parametrize(
    "address", ["11.0.0.1", "172.32.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]
)
def test_public_addresses_need_no_entry(address):
    assert AddressRules([]).permit("example.org", ip_address(address), 443)


@pytest.mark.parametrize(
    ("entry", "host", "address", "port", "permitted"),
    [
        ("127.0.0.1:8080", "localhost", "127.0.0.1", 8080, True),
        ("127.0.0.1:8080", "127.0.0.1", "127.0.0.1", 8081, False),
        ("127.0.0.1", "x", "::ffff:127.0.0.1", 1, True),
        ("127.0.0.1", "x", "127.0.0.2", 1, False),
        (" Shop.Internal ", "shop.internal.", "10.0.0.1", 81, True),
        ("shop.internal", "myshop.internal", "10.0.0.1", 80, False),
        ("shop.internal", "shop.internal.example.org", "10.0.0.1", 80, False),
        ("bücher.internal", "xn--bcher-kva.internal", "10.0.0.1", 80, True),
        ("https://shop.internal/", "shop.internal", "10.0.0.1", 443, True),
        ("https://shop.internal/", "shop.internal", "10.0.0.1", 22, False),
        ("10.1.0.0/16", "x", "10.1.2.3", 80, True),
        ("10.1.0.0/16", "x", "10.2.2.3", 80, False),
        ("[::1]:80", "::1", "::1", 80, True),
        ("[::1]:80", "::1", "::1", 81, False),
        ("::1", "x", "0.0.0.1", 80, False),
    ],
)
def test_an_entry_permits_its_host_and_port_alone(entry, host, address, port, permitted):
    assert AddressRules([entry]).permit(host, ip_address(address), port) is permitted


@pytest.mark.parametrize("entry", ["", "*", "a:b", "a:99999", "a/hook", "ftp://a", "u@a", "a, b"])
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValueError, match=r"outbound\.allow: .* is not a host"):
        AddressRules([entry])
