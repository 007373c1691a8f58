"""Notices sources that have fallen silent or never came, and renews the links to them."""

import logging
import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from streamgpu.engine.config.ends import reconnects
from streamgpu.engine.config.outline import named_inputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.core import Core
from streamgpu.engine.receiving.feeds import Feed
from streamgpu.engine.receiving.inputs import Inputs
from streamgpu.transport.channel import Channel

log = logging.getLogger("streamgpu")

_LOOKS = 5  # in the shortest `stale_after`
_MOST_LISTED = 100
_MOST_PATIENCE = 8  # times `stale_after`


@dataclass
class _Silence:
    """Of one address."""

    since: float
    """Its last message, or the last try at a new link."""
    messages: int = 0
    patience: float = 1
    was_heard: bool = False
    """At the last look."""


class Lookout:
    def __init__(self, core: Core, inputs: Inputs, gate: threading.RLock, is_shard: bool) -> None:
        self._is_shard = is_shard
        self._core, self._inputs, self._gate = core, inputs, gate
        self._began = time.monotonic()
        self._silences: dict[Feed, _Silence] = {}
        self._excused: dict[str, float] = {}  # by input: until when nobody could have been heard
        self.stale: list[dict[str, Any]] = []
        """The first of them. `silent` is in seconds, and None for one that was never heard."""
        self.counts: dict[str, int] = {}
        """Of all stale sources, by input."""

    @staticmethod
    def period(pipeline: Pipeline) -> float:
        return min([10, *(end.stale_after for end in pipeline.inputs)]) / _LOOKS

    def look(self, pipeline: Pipeline) -> None:
        now, feeds, named = time.monotonic(), self._inputs.feeds, named_inputs(pipeline)
        self._excused = {name: self._excused.get(name, now) for name in named}
        self._silences = {feed: self._silences.get(feed) or _Silence(now) for feed in feeds}
        for feed, silence in self._silences.items():
            self._listen(feed, silence, now)
        with self._gate:
            self._forget_sources(now - pipeline.limits.idle)
            found = {name: dict(self._stale(pipeline, name, now)) for name in named}
        self.counts = {name: len(sources) for name, sources in found.items()}
        each = ((name, *entry) for name, sources in found.items() for entry in sources.items())
        keys = "input", "source", "silent"
        self.stale = [dict(zip(keys, entry, strict=True)) for entry in islice(each, _MOST_LISTED)]

    def _stale(self, pipeline: Pipeline, name: str, now: float) -> Iterator[tuple[str, Any]]:
        settings, sources = named_inputs(pipeline)[name], self._core.sources[name]
        if self._excused[name] > (limit := now - settings.stale_after):
            return
        for feed in self._silences:
            if feed.input == name and not feed.bind and not feed.handler.messages:
                yield feed.address, None
        topics = () if self._is_shard else settings.topics  # which another shard may be hearing
        yield from ((t, None) for t in topics if "*" not in t and t not in sources)
        for source in sources.values():
            if source.heard and source.heard > limit:
                break
            yield source.name, source.heard and round(now - source.heard, 1)

    def _forget_sources(self, silent_since: float) -> None:
        for sources in self._core.sources.values():
            while (source := next(iter(sources.values()), None)) and not source.queue:
                if (source.heard or self._began) > silent_since:
                    break
                del sources[source.name]

    def _listen(self, feed: Feed, silence: _Silence, now: float) -> None:
        is_heard, silence.messages = feed.handler.messages > silence.messages, feed.handler.messages
        if is_heard and silence.was_heard:  # and so it is no sender that is merely slow
            silence.patience = 1
        silence.was_heard = is_heard
        if is_heard:
            silence.since = now
        elif feed.lane and feed.lane.pauses:
            silence.since = self._excused[feed.input] = now
        is_overdue = now - silence.since > feed.settings.stale_after * silence.patience
        if is_overdue and not feed.bind and reconnects(feed.settings):
            self._inputs.receiver.call(partial(self._renew, feed, silence, now))

    def _renew(self, feed: Feed, silence: _Silence, now: float) -> None:
        """A link can die without a word. Each try loses what a PUB sends within a moment."""
        if not isinstance(feed.inlet, Channel) or not feed.lane or not feed.lane.is_open:
            return
        self._inputs.receiver.look_at(feed.lane)
        if feed.inlet.renew_link():
            if silence.patience == 1:
                log.warning("%s has fallen silent; connecting to it anew", feed.address)
            # By chance, so that it never keeps step with a sender's period.
            silence.patience = min(2 * silence.patience, _MOST_PATIENCE) * random.uniform(0.8, 1)
            silence.since = now
