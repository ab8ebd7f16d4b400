"""Which addresses a client's URL may lead to."""

from ipaddress import IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Python counts these as global: protocol assignments, Azure's host agent, and the tunnels Teredo and 6to4.
_INTERNAL = tuple(map(ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2001::/32", "2002::/16")))


def is_public(text: str) -> bool:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            address = ip_address(address.packed[-4:])
        elif address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _INTERNAL)
