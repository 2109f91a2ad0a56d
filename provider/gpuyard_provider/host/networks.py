"""The addresses that a stranger's job must not reach, by itself or through the daemon."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

import psutil

Network = IPv4Network | IPv6Network

CLOSED = "is in a network that this provider keeps closed. Its owner can open it with jobs.allow_networks"
_NOT_THE_INTERNET = [
    *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "198.18.0.0/15", "224.0.0.0/3"),
    *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"),
    "168.63.129.16/32",  # Azure's host services.
    *("::/3", "4000::/2", "8000::/1"),  # All but 2000::/3.
]


def closed_networks() -> list[Network]:
    """The private and special ranges, and this host's own subnets: a campus LAN has public addresses."""
    networks = [ip_network(text) for text in _NOT_THE_INTERNET]
    for addresses in psutil.net_if_addrs().values():
        for address in addresses:
            if address.family in (socket.AF_INET, socket.AF_INET6) and address.netmask:
                prefix = int(ip_address(address.netmask)).bit_count()
                networks.append(ip_network((address.address.partition("%")[0], prefix), strict=False))
    return networks


def addresses_of(host: str | None) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(str(place[4][0]).partition("%")[0] for place in found))


def any_is_closed(addresses: Iterable[str], allowed: Iterable[str]) -> bool:
    opened = [ip_network(text) for text in allowed]
    unopened = [
        address for address in map(ip_address, addresses) if not any(address in network for network in opened)
    ]
    return bool(unopened) and any(address in network for network in closed_networks() for address in unopened)


def leads_inside(host_and_port: str, allowed: Iterable[str]) -> bool:
    """Whether the name stands for a closed address. One that does not resolve may still, behind a proxy."""
    try:
        return any_is_closed(addresses_of(urlsplit(f"//{host_and_port}").hostname), allowed)
    except ValueError:
        return False
