import pytest
import zmq


class Link:
    """A sender joined to a receiver over loopback TCP."""

    def __init__(self, context):
        self.receiver, self.sender = context.socket(zmq.PULL), context.socket(zmq.PUSH)
        self.receiver.rcvtimeo = 5000
        self.receiver.bind("tcp://127.0.0.1:*")
        self.sender.connect(self.receiver.last_endpoint)

    def parts(self):
        return [frame.buffer for frame in self.receiver.recv_multipart(copy=False)]


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@pytest.fixture
def link(context):
    return Link(context)
