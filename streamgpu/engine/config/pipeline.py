"""A pipeline: what a config file describes."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from streamgpu.compiler.route import make_route
from streamgpu.compiler.settings import Duration, Name, Settings
from streamgpu.engine.config.coherence import check_coherent, check_runs_on
from streamgpu.engine.config.ends import Input, Output, Steps
from streamgpu.engine.config.loading import load_config
from streamgpu.engine.config.outline import caller, caller_input
from streamgpu.engine.config.sections import Batching, Checkpoints, DeadLetters, Limits
from streamgpu.engine.config.stream_values import StreamSettings, StreamValues
from streamgpu.engine.session import Session
from streamgpu.model.errors import ConfigError

_DEVICE = r"(cpu|cuda(:\d+)?)"


def check_device(device: str) -> str:
    if not re.fullmatch(rf"auto|cuda:all|{_DEVICE}(,{_DEVICE})*", device):
        several = "for several, cuda:all or a list like cuda:0,cuda:1"
        raise ConfigError(
            f"the device must be auto, cpu, cuda or cuda:N ({several}), got {device!r}"
        )
    return device


class Pipeline(Settings):
    """Inputs, steps and outputs. It only describes: `open` or an `Engine` runs it."""

    name: Name = "pipeline"
    """Default: the config file's name."""
    device: Annotated[str, AfterValidator(check_device)] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU. With `cuda:all`, or a
    list such as `cuda:0,cuda:1`, the daemon runs a shard on each."""
    inputs: tuple[Input, ...] = ()
    streams: StreamSettings = Field(default_factory=dict)
    """Values by stream or `*` pattern, or a CSV file of them. Steps see them as columns."""
    steps: Steps = ()
    outputs: tuple[Output, ...] = ()
    batch: Batching = Batching()
    limits: Limits = Limits()
    state: Checkpoints | None = None
    dead_letters: DeadLetters | None = None
    drain_timeout: Duration = 10
    """The longest that stopping takes. Rows that aren't out by then are counted as dropped."""

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a YAML file. Raises `ConfigError`, with the file and line of each mistake."""
        return load_config(cls, Path(path))

    def open(self, *, device: str | None = None, send: Sequence[str] | None = None) -> Session:
        """Run the steps in the caller's thread, without the inputs and outputs.

        `send` chooses the results' columns, as it does for an output.
        """
        route = make_route(self.steps, [caller(send)])
        device = check_device(device or self.device)
        values = StreamValues(self.streams)
        session = Session(route, device, self.limits, caller_input(self), values)
        try:
            check_runs_on(self.steps, session.device)
        except ConfigError:
            session.close()
            raise
        return session

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        check_coherent(self)
        return self
