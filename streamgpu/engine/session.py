"""A pipeline's steps as a plain function, for notebooks and tests."""

from typing import Any, Self

from streamgpu.backends.choose import open_backend
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.config.ends import Input
from streamgpu.engine.config.sections import Limits, message_limits, shares
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.core import Core
from streamgpu.engine.job import Job, Receipt
from streamgpu.engine.receiving.values import AsColumns
from streamgpu.engine.running.turns import Ticket
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Error
from streamgpu.model.message import Message
from streamgpu.model.values import Columns

DEFAULT_SOURCE = "default"


class Session:
    """What `Pipeline.open` gives. Use it from one thread at a time."""

    def __init__(
        self,
        route: Route,
        device: str,
        limits: Limits,
        settings: Input,
        values: StreamValues | None = None,
    ) -> None:
        self._limits, self._results = message_limits(limits), Ledger(CALLER)
        self._rows: list[Row] = []
        backend = open_backend(device, shares(limits).backend)
        outputs = {CALLER: (self._results, self._collect)}
        self._core = Core(route, backend, limits, values, Ledger("pipeline"), outputs)
        self._admission = self._core.admission(CALLER, settings)
        self._is_closed, self._next_look = False, 0.0

    @property
    def device(self) -> str:
        """Where it runs, and for `auto` on the CPU also why."""
        return self._core.backend.description

    def __call__(
        self, data: Any, /, *, stream: str | int | None = None, **metadata: Any
    ) -> list[Row]:
        """The rows that this array, record or list of records gave.

        Raises `Rejected` if none of it could be served. Bad records among good ones are counted.
        """
        if self._is_closed:
            raise Error("the pipeline is closed")
        return self._run(
            self._admission.from_value(data, stream, metadata, DEFAULT_SOURCE, self._limits)
        )

    def _run(self, message: Message) -> list[Row]:
        self._keep_house()
        admitted = self._admission.admit(message, DEFAULT_SOURCE, direct=True)
        if admitted.ended:
            self._core.housekeeper.restart(admitted.ended, direct=True)
        if admitted.error and not admitted.jobs:
            raise admitted.error
        receipt = Receipt(CALLER, lambda _: None)
        for job in (part for whole in admitted.jobs for part in whole.split()):
            job.receipt = receipt
            receipt.hold()
            self._core.runner.run(self._core.backend.slots[0], [job], Ticket([job]))
        if receipt.error:
            raise receipt.error
        return self._take_rows()

    def columns(self, columns: Columns, /, *, stream: str | int | None = None) -> list[Row]:
        """The same for many rows at once, given as arrays or lists of equal length."""
        return self(AsColumns(columns), stream=stream)

    def flush(self) -> list[Row]:
        """The windows that are still open. Their streams then start afresh."""
        self._core.housekeeper.flush(direct=True)
        return self._take_rows()

    def stats(self) -> dict[str, Any]:
        """The ledger."""
        return self._core.ledger.snapshot()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_house(self) -> None:
        """There is no timer, so what silent streams give up comes with the next call's rows."""
        housekeeper, now = self._core.housekeeper, self._core.streams.clock()
        if now >= self._next_look:
            self._next_look = now + housekeeper.period
            if housekeeper.is_due(now):
                housekeeper.sweep(now, direct=True)

    def _take_rows(self) -> list[Row]:
        rows, self._rows = self._rows, []
        return rows

    def _collect(self, _: Job, batch: Batch) -> None:
        self._rows += batch.keep().to_rows()
        self._results.settle(batch.rows, "emitted")
