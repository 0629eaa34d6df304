"""Reading URLs and judging addresses. Nothing here connects or resolves."""

from ipaddress import IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.net.guard import may_reach
from shared.net.urls import parse_url
from shared.providers.webhook.signing import webhook_secret

NOT_PUBLIC = """
    0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 168.63.129.16 169.254.169.254 172.16.0.1 192.0.0.192 192.168.1.1
    198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1
    ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: fd00::1 fe80::1%eth0
    fec0::1 ff0e::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public(address):
    assert not may_reach(ip_address(address), [])


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::93.184.216.34"])
def test_public_addresses(address):
    assert may_reach(ip_address(address), [])


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_changes_nothing(address):
    for wrapped in (f"::ffff:{address}", f"64:ff9b::{address}", (0x2002 << 112) | (int(address) << 80)):
        assert may_reach(IPv6Address(wrapped), []) == may_reach(address, [])


@pytest.mark.parametrize(
    ("address", "allowed"),
    [("10.1.2.3", True), ("::ffff:10.1.2.3", True), ("fd00::5", True), ("10.2.0.1", False), ("::1", False)],
)
def test_allowed_networks(address, allowed):
    assert may_reach(ip_address(address), [ip_network("10.1.0.0/16"), ip_network("fd00::/64")]) is allowed


@pytest.mark.parametrize(
    ("value", "clean"),
    [
        ("HTTPS://Hooks.Example:443", "https://hooks.example/"),
        ("http://hooks.example:8080/A?b=C#part", "http://hooks.example:8080/A?b=C"),
        ("https://bücher.example/ä b", "https://xn--bcher-kva.example/%C3%A4%20b"),
        ("https://hooks.example/a%2Fb/../c?sp=%2f&x=a+b", "https://hooks.example/a%2Fb/../c?sp=%2f&x=a+b"),
        ("https://me:p@ss@hooks.example/", "https://me:p%40ss@hooks.example/"),
        ("http://[0:0::1]:81", "http://[::1]:81/"),
        ("http://my_service/", "http://my_service/"),
    ],
)
def test_clean_urls(value, clean):
    assert parse_url(value).text == clean


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        ("hooks.example", "https://"),
        ("ftp://hooks.example", "https://"),
        ("https://", "host"),
        ("https://hooks.example:99999", "port"),
        ("https://me:hunter2", "port"),
        ("https://a..example", "host"),
        ("https://a b.example", "host"),
        ("https://hooks.example/\r\nHost: x", "line break"),
        ("https://hooks.example/" + "я" * 1000, "4096"),
        *(
            (f"http://{host}", "four decimal")
            for host in ("2130706433", "0x7f.1", "127.1", "010.0.0.1", "1.2.3.4.")
        ),
    ],
)
def test_wrong_urls_are_not_quoted(root, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_url(f"{root}/hunter2")
    assert "hunter2" not in str(caught.value)


@given(st.text("ab1.:/@[]%?#\\ я。１") | st.text())
def test_a_clean_url_is_stable(rest):
    try:
        target = parse_url(f"https://{rest}")
    except ValueError:
        return
    assert parse_url(target.text) == target
    assert target.text.isascii()


@pytest.mark.parametrize("channel", ["webhook", "slack", "discord", "teams"])
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "１２７。０。０。１"])
async def test_a_refused_literal_is_refused_when_parsed(open_channels, channel, host):
    with pytest.raises(ValueError, match="TIDINGS_ALLOWED_NETWORKS"):
        open_channels(secret_key="key")[channel].parse(f"http://{host}/")


def test_only_the_origin_is_shown():
    assert parse_url("https://me:pw@hooks.example:8443/a?b").display == "https://hooks.example:8443/…"
    assert parse_url("https://hooks.example").display == "https://hooks.example"


def test_a_secret_belongs_to_one_key_client_and_url():
    secret = webhook_secret("key", "shop", "https://hooks.example/a")
    assert secret == webhook_secret("key", "shop", " HTTPS://me@Hooks.example:443/a ")
    assert secret not in {
        webhook_secret("other", "shop", "https://hooks.example/a"),
        webhook_secret("key", "other", "https://hooks.example/a"),
        webhook_secret("key", "shop", "http://hooks.example/a"),
        webhook_secret("key", "shop", "https://hooks.example:8443/a"),
    }
