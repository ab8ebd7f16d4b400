"""Whether a request without a key comes from the guest's networks."""

import ipaddress
from collections.abc import Sequence

from runtime.settings.keys import Key


def is_guest(guest: Key, addresses: Sequence[str]) -> bool:
    """`addresses` are the connection's peer, and those that proxies say they forward for.

    All must lie in the networks. So a proxy's address admits nobody behind it, and a forged header gains nothing.
    """
    return bool(addresses) and all(_is_within(guest, address) for address in addresses)


def _is_within(guest: Key, text: str) -> bool:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return False
    # A socket that takes both kinds shows an IPv4 client as ::ffff:a.b.c.d.
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(network) for network in guest.networks)
