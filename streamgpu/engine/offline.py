"""A pipeline and one of its outputs, run in the caller's thread."""

from collections.abc import Sequence

from streamgpu.compiler.route import make_route
from streamgpu.engine.config.ends import Output, decoder_for
from streamgpu.engine.config.outline import caller, caller_input
from streamgpu.engine.config.pipeline import Pipeline, check_device
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.job import Job
from streamgpu.engine.session import Session
from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected


class Offline(Session):
    """It keeps results as batches, which unlike rows still tell a time from a number."""

    def __init__(self, pipeline: Pipeline, output: Output | None, device: str | None) -> None:
        steps, send = (output.steps, output.send) if output else ((), None)
        self.route = make_route((*pipeline.steps, *steps), [caller(send)])
        self._batches: list[Batch] = []
        first = pipeline.inputs[0] if pipeline.inputs else caller_input(pipeline)
        self._decoder = decoder_for(first, pipeline.limits)
        super().__init__(
            self.route,
            check_device(device or pipeline.device),
            # How fast a file is read must not change its results.
            pipeline.limits.model_copy(update={"idle": 1e9}),
            caller_input(pipeline),
            values=StreamValues(pipeline.streams),
        )

    def receive(self, parts: Sequence[bytes], time: int, unnamed: str) -> None:
        """A message as the first input would get it at this time. Raises `Rejected`."""
        try:
            message = self._decoder.decode(parts)
        except Rejected as error:
            self._admission.reject(error, unnamed)
            raise
        message.source, message.sent_at = message.source or unnamed, time
        self._run(message)

    def take_batches(self) -> list[Batch]:
        batches, self._batches = self._batches, []
        return batches

    def _collect(self, _: Job, batch: Batch) -> None:
        self._batches.append(batch.keep())
        self._results.settle(batch.rows, "emitted")
