"""Send to and receive from a streamgpu daemon, with only NumPy, pyzmq and msgpack."""

from streamgpu.client.publisher import AsyncPublisher, Publisher
from streamgpu.client.subscriber import AsyncSubscriber, Subscriber
from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected

__all__ = ["AsyncPublisher", "AsyncSubscriber", "Publisher", "Rejected", "Row", "Subscriber"]
