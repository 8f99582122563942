"""Where this process is."""

from tinyray._api import engines
from tinyray._core_worker import current


def get_node_ip_address() -> str:
    """The address by which the cluster's other hosts reach this one. Without a cluster on TCP, loopback."""
    if engines.active:
        return str(engines.active.call("util.get_node_ip_address"))
    from tinyray._wire.addresses import LOOPBACK, parse_address

    try:
        return parse_address(current.client.peer.address).host if current.client else LOOPBACK
    except ValueError:
        return LOOPBACK
