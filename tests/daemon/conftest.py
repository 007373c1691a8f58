import pytest
import zmq

from tests.daemon.process import Daemon
from tests.daemon.rig import PATIENCE


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    """So that a slow step overloads an engine on any machine, and batches still run in pairs."""
    monkeypatch.setattr("streamgpu.backends.cpu.cores", lambda: 2)


@pytest.fixture
def peer(keep):
    """Makes a plain pyzmq socket. A SUB subscribes to everything.

    Closing a socket frees its port only some time later; ending its `context` waits for that.
    """
    shared = keep(zmq.Context())

    def make(kind, address, *, bind=False, context=shared, **options):
        socket = keep(context.socket(kind))
        timeouts = dict.fromkeys(["rcvtimeo", "sndtimeo"], PATIENCE * 1000)
        for name, value in {"linger": 0, **timeouts, **options}.items():
            setattr(socket, name, value)
        if kind == zmq.SUB:
            socket.subscribe(b"")
        socket.bind(address) if bind else socket.connect(address)
        return socket

    return make


@pytest.fixture
def daemon(command, tmp_path, address, keep):
    """Starts `streamgpu run` with a config for each dict."""

    def start(*configs, command=command, http=None, **options):
        http = http or address().removeprefix("tcp://")
        return keep(Daemon(command, configs, tmp_path, http, **options))

    return start
