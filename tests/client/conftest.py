import pytest
import zmq

from streamgpu.client import Publisher, Subscriber

ANY_PORT = "tcp://127.0.0.1:*"


@pytest.fixture
def peer(keep):
    """Makes a plain pyzmq socket, bound to a free port unless it is given an address."""
    context = keep(zmq.Context())

    def make(kind, address=None):
        socket = keep(context.socket(kind))
        socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, 5000, 5000
        socket.connect(address) if address else socket.bind(ANY_PORT)
        return socket

    return make


@pytest.fixture
def subscriber(keep):
    return keep(Subscriber(ANY_PORT, socket="pull", bind=True))


@pytest.fixture
def publisher(keep, subscriber):
    return keep(Publisher(subscriber.address, linger=0, timeout=5))
