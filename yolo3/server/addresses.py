"""IP addresses and networks. An IPv4-mapped IPv6 address is equivalent to its IPv4 address."""

import ipaddress
from collections.abc import Iterable

type Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_MAPPED_PREFIX_LENGTH = 96


def parse_network(text: str) -> Network:
    """Parse an address or a CIDR network. Raise ValueError for other text, or if host bits are set."""
    network = ipaddress.ip_network(text)
    if isinstance(network, ipaddress.IPv6Network) and network.network_address.ipv4_mapped is not None:
        prefix_length = network.prefixlen - _MAPPED_PREFIX_LENGTH
        return ipaddress.IPv4Network((network.network_address.ipv4_mapped, prefix_length))
    return network


def is_in_networks(host: str, networks: Iterable[Network]) -> bool:
    """Return whether any of `networks` contains the IP address `host`."""
    address = parse_network(host).network_address
    return any(address in network for network in networks)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def format_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server that is bound to the IP address `host`."""
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        return f"http://localhost:{port}/"
    return f"http://[{host}]:{port}/" if address.version == 6 else f"http://{host}:{port}/"
