"""What becomes of streams that fall silent or end: their windows come out, and their state goes."""

from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np

from streamgpu.compiler.route import Route
from streamgpu.compiler.step import RegroupingStep
from streamgpu.engine.job import Source
from streamgpu.engine.running.runner import Runner
from streamgpu.model.schema import Array
from streamgpu.model.streams import Name

_SWEEPS = 8  # in the shortest time that is watched for


class Housekeeper:
    """Nothing else may use the back end during `sweep`, `flush` or `restart`.

    `now` is on the clock of the streams. While rows wait, it is when the oldest of them came.
    """

    def __init__(
        self, root: Route, runner: Runner, lifetime: float, forget: Callable[[Array], None]
    ) -> None:
        """`forget` drops all that is kept by these stream ids."""
        self._runner, self._streams, self._lifetime = runner, runner.streams, lifetime
        self._source, self._forget = Source("idle"), forget
        self._timeouts: dict[Route, float | None] = {
            route: step.idle_seconds()
            for route in root.walk()
            if route.then and isinstance(step := route.steps[-1].step, RegroupingStep)
        }
        self._swept_at = self._expired_at = float("-inf")
        self.period = max(min([lifetime, *filter(None, self._timeouts.values())]) / _SWEEPS, 0.01)
        """How often to call `is_due`."""

    def is_due(self, now: float) -> bool:
        return len(self._expiring(now)) > 0 or any(len(ids) for _, ids in self._idle(now))

    def sweep(self, now: float, *, direct: bool) -> None:
        expiring = self._expiring(now)
        for route, ids in self._idle(now):
            self._runner.release(route, np.union1d(ids, expiring), self._source, direct)
        self._swept_at = max(now, self._swept_at)
        if len(expiring):
            self._forget(expiring)
            self._streams.forget(expiring, now - self._lifetime)
            self._expired_at = now

    def flush(self, *, direct: bool, sparing: Container[str] = ()) -> None:
        """Emit all that regrouping steps hold, and forget their state. `sparing` has steps' ids."""
        for route in (route for route in self._timeouts if route.steps[-1].id not in sparing):
            everyone = self._streams.silent()  # which an earlier route's rows may have added to
            self._runner.release(route, everyone, Source("drain"), direct)
            with self._runner.backend.states() as states:
                states.forget(everyone, route.held_state)

    def restart(self, names: Iterable[Name], *, direct: bool) -> None:
        """Emit all that these streams hold, and forget their state."""
        ids = np.sort(self._streams.known(names))
        for route in self._timeouts:
            self._runner.release(route, ids, self._source, direct)
        self._forget(ids)

    def _expiring(self, now: float) -> Array:
        is_time = now - self._expired_at >= self._lifetime / _SWEEPS
        return self._streams.silent(now - self._lifetime) if is_time else np.zeros(0, np.int64)

    def _idle(self, now: float) -> Iterator[tuple[Route, Array]]:
        """For each regrouping route, the streams that have become idle since the last sweep."""
        for route, seconds in self._timeouts.items():
            if seconds is None:
                yield route, np.zeros(0, np.int64)
            else:
                yield route, self._streams.silent(now - seconds, self._swept_at - seconds)
