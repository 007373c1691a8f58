"""The commands that choose ports keep them from other programs until they are done."""

import socket
import sys
from contextlib import ExitStack

import pytest

import streamgpu as sg
from streamgpu.cli.bench.wiring import wire
from streamgpu.cli.demo import sensors
from streamgpu.cli.demo.daemon import Daemon
from streamgpu.transport.ports import reserved_port
from tests.cli.conftest import MOTION
from tests.cli.test_bench import RECORDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves a port")


def is_taken(address):
    """To a socket that doesn't share ports, just as to the system when it picks one."""
    with socket.socket() as other:
        try:
            other.bind(("127.0.0.1", int(str(address).rpartition(":")[2])))
        except OSError:
            return True
    return False


def test_a_reserved_port_is_taken_before_between_and_after_its_servers():
    with reserved_port() as port:
        for _ in range(2):
            assert is_taken(port)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        assert is_taken(port)


def test_the_demo_has_its_ports_before_its_daemon_binds_them(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["streamgpu"])
    monkeypatch.setattr(sys, "orig_argv", ["python", "-c", "import signal; signal.pause()"])
    with Daemon(sensors.CONFIG, sensors.ENDS, "cpu") as slow:
        assert [is_taken(address) for address in (slow.input, *slow.outputs)] == [True] * 3


def test_bench_has_its_ports_before_its_engine_binds_them():
    with ExitStack() as ports:
        wiring = wire(sg.Pipeline.load(MOTION), RECORDS, ports, None)
        [feed], [output] = wiring.pipeline.inputs, wiring.pipeline.outputs
        assert [is_taken(address) for address in (*feed.bind, *output.bind)] == [True] * 2


def test_a_port_in_use_is_not_mistaken_for_readiness(start, keep, address):
    taken = "tcp://{}:{}".format(*keep(socket.create_server(("127.0.0.1", 0))).getsockname())
    ends = {"MOTION_INPUT": taken, "MOTION_OUTPUT": address()}
    with pytest.raises(pytest.fail.Exception, match="Address already in use"):
        start("run", MOTION, "--device", "cpu", env=ends).expect("ready")
