"""The client's two ends, for messages that are to stay exactly as they are."""

from collections.abc import Sequence
from contextlib import suppress

from streamgpu.client import Publisher, Subscriber
from streamgpu.client.outbox import Outbox
from streamgpu.client.waiting import READABLE, Operation
from streamgpu.model.errors import Rejected
from streamgpu.wire import Decoder, Part
from streamgpu.wire.replies import decode_reply


class RawPublisher(Publisher):
    def send_parts(self, parts: Sequence[Part]) -> None:
        """On `req` it raises `Rejected` with the peer's error."""
        self._outbox.run(self._send_parts(parts), self._timeout, self._awaited)

    def _send_parts(self, parts: Sequence[Part]) -> Operation[None]:
        yield from self._outbox.send(list(parts))
        if isinstance(self._outbox, Outbox) and self._outbox.asks:
            decode_reply((yield from self._outbox.receive()), Decoder())


class RawSubscriber(Subscriber):
    def receive_parts(self, timeout: float | None, *, by_topic: bool) -> list[Part]:
        return self._channel.run(self._receive_parts(by_topic), timeout, self._awaited)

    def _receive_parts(self, by_topic: bool) -> Operation[list[Part]]:
        while True:
            parts = yield from self._channel.receive()
            self._owed = self._answer(parts)
            self._reply()
            if not by_topic or self._is_wanted(parts):
                return parts
            yield READABLE

    def _is_wanted(self, parts: list[Part]) -> bool:
        decoder = Decoder(limits=self._decoder.limits, lazy=True)
        with suppress(Rejected):
            return self._topics.matches(decoder.decode(parts).source or "")
        return any(map(self._topics.matches, decoder.likely_sources(parts)))
