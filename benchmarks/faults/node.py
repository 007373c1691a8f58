"""`ray start ...` or `streamgpu run ...`, at the address in $NODE_ADDRESS, and asking nobody else.

Turning Ray's usage reports off is not enough. Its dashboard's process, which starts even without a
dashboard, would still ask the clouds' metadata addresses and report that reports are off.
"""

import os
import socket
import sys
from functools import partial
from pathlib import Path

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, a process that isn't sure of its address works it out from a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def check_is_closed_off() -> None:
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    devices = {name for _, name in socket.if_nameindex()}
    is_ours = all(name == "lo" or name.startswith("sg-") or _is_idle(name) for name in devices)
    if not is_ours or not routes or any(not name.startswith("sg-") for name, *_ in routes):
        sys.exit("this runs only in the network namespaces of benchmarks.faults.cluster")


def _is_idle(device: str) -> bool:
    """Such as the tunnels that some kernels put in every namespace."""
    return not any(
        device in Path(f"/proc/net/{table}").read_text().split() for table in ("route", "if_inet6")
    )


def main() -> None:
    check_is_closed_off()
    os.environ.update(QUIET)
    address = os.environ["NODE_ADDRESS"]

    import ray
    from ray._private import node, ray_constants, services

    services.get_node_ip_address = ray.util.get_node_ip_address = lambda *_: address
    if sys.argv[1] == "run":
        from streamgpu.cli import main as command

        ray.init = partial(ray.init, _node_ip_address=address)
    else:
        from ray.scripts.scripts import main as command

        sys.argv.append(f"--node-ip-address={address}")
        ray_constants.ENABLE_RAY_CLUSTER = True
        assert node.Node.start_api_server
        node.Node.start_api_server = lambda *_, **__: None
    command()


if __name__ == "__main__":
    main()
