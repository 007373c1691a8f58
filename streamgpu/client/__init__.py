"""Send to and receive from a streamgpu daemon, with only NumPy, pyzmq and msgpack."""

from streamgpu.client.publisher import AsyncPublisher, Publisher
from streamgpu.client.subscriber import AsyncSubscriber, Subscriber
from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected
from streamgpu.transport.curve import Curve

__all__ = [
    "AsyncPublisher",
    "AsyncSubscriber",
    "Curve",
    "Publisher",
    "Rejected",
    "Row",
    "Subscriber",
]
