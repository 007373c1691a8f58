"""A pipeline: what a config file describes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from streamgpu.backends.choose import find_mistakes, names_several
from streamgpu.compiler.files import files_in
from streamgpu.compiler.route import MisplacedStep, Route, Target, make_route
from streamgpu.compiler.settings import Duration, Name, Settings
from streamgpu.compiler.step import RegroupingStep, RelayStep, Step
from streamgpu.engine.binding import CALLER
from streamgpu.engine.config import Batching, Checkpoints, DeadLetters, Input, Limits, Output, Steps
from streamgpu.engine.loading import Misplaced, load_config
from streamgpu.engine.session import Session
from streamgpu.engine.stream_values import StreamSettings, StreamValues, table_of
from streamgpu.model.errors import ConfigError, Error
from streamgpu.steps import Encode
from streamgpu.wire.formats import JPEG_FORMATS

_DEVICE = r"(cpu|cuda(:\d+)?)"
_UNSHARDABLE = "it can't be sharded"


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
        session = Session(route, device, self.limits, self.caller_input(), self.stream_values())
        try:
            _check_runs(self.steps, session.device)
        except ConfigError:
            session.close()
            raise
        return session

    def check_runs_on(self, description: str) -> None:
        """Raises `ConfigError` if a step needs a GPU, and this back end is the CPU."""
        _check_runs(self.all_steps(), description)

    def check_shardable(self) -> None:
        """Raises `Misplaced` if shards of it would give other results than the whole."""
        for i, end in enumerate(self.inputs):
            if end.python:
                problem = "each shard would run this `python` input, and so repeat its rows"
                raise Misplaced(f"{_UNSHARDABLE}: {problem}; publish them instead", "inputs", i)
            if end.bind:
                problem = "shards share out the addresses that they `connect` to, and this binds"
                fix = "have the publishers bind, and list them in `connect`"
                raise Misplaced(f"{_UNSHARDABLE}: {problem}; {fix}", "inputs", i, "bind")
        for step in self.all_steps():
            if isinstance(step, RelayStep) and step.mixes_streams:
                problem = f"{step.name()} joins streams, of which each shard has only some"
                fix = "move it to a second pipeline that reads this one's output"
                raise Misplaced(f"{_UNSHARDABLE}: {problem}; {fix}", *self._place_of(step))

    def all_steps(self) -> list[Step]:
        return [*self.steps, *(step for output in self.outputs for step in output.steps)]

    def files(self) -> list[Path]:
        """Beside its own: those whose change is a change of the config."""
        steps = [(step.files(), step) for step in self.all_steps()]
        named: list[object] = [self.streams, steps]
        with suppress(OSError, Error):  # a CSV file may have changed since it was checked
            named.append(table_of(self.streams))
        return list(dict.fromkeys(files_in(named)))

    def caller_input(self) -> Input:
        """What Python calls go by: the first input's `records`, `color` and `rate`; no drops."""
        first = self.inputs[0] if self.inputs else Input.model_construct()
        return Input.model_construct(records=first.records, color=first.color, rate=first.rate)

    def stream_values(self) -> StreamValues:
        return StreamValues(self.streams)

    def named_inputs(self) -> dict[str, Input]:
        return {end.name or f"input{i}": end for i, end in enumerate(self.inputs)}

    def named_outputs(self) -> dict[str, Output]:
        return {end.name or f"output{i}": end for i, end in enumerate(self.outputs)}

    def route(self, *others: Target) -> Route:
        return make_route(self.steps, [*self.targets(), *others])

    def targets(self) -> list[Target]:
        return [_target(name, output) for name, output in self.named_outputs().items()]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if len(self.named_inputs()) < len(self.inputs):
            raise Misplaced("two inputs have the same name", "inputs")
        if len(self.named_outputs().keys() - {CALLER}) < len(self.outputs):
            raise Misplaced(f"outputs need different names, and not {CALLER!r}", "outputs")
        if self.state and self.dead_letters and self.state.path == self.dead_letters.path:
            raise Misplaced("`state` and `dead_letters` need a file each", "dead_letters")
        replies = [i for i, output in enumerate(self.outputs) if output.socket == "reply"]
        for i in replies:
            if i != replies[0]:
                raise Misplaced("a request gets one reply, so one reply output", "outputs", i)
            if not any(end.socket == "rep" for end in self.inputs):
                raise Misplaced("a reply output needs a rep input", "outputs", i)
            for step in *self.steps, *self.outputs[i].steps:
                if isinstance(step, RegroupingStep):
                    problem = f"reply can't follow {step.name()}, whose rows answer no request"
                    raise Misplaced(problem, "outputs", i)
        try:
            self.route()
        except MisplacedStep as error:
            raise Misplaced(str(error), *self._place_of(error.step)) from None
        for step in self.all_steps():
            if (source := step.own_source()) and (mistakes := find_mistakes(source)):
                raise Misplaced(f"{step.name()}: {mistakes}", *self._place_of(step))
            if self.device == "cpu" and (why := step.why_gpu()):
                raise Misplaced(f"`device` is cpu, but {why}", *self._place_of(step))
        if names_several(self.device):
            self.check_shardable()
        return self

    def _place_of(self, step: Step) -> tuple[str | int, ...]:
        lists: dict[tuple[str | int, ...], Steps] = {(): self.steps}
        lists |= {("outputs", i): output.steps for i, output in enumerate(self.outputs)}
        return next(
            (
                (*place, "steps", i)
                for place, steps in lists.items()
                for i, listed in enumerate(steps)
                if listed is step
            ),
            ("outputs",),
        )


def _check_runs(steps: Sequence[Step], description: str) -> None:
    for step in steps if description.startswith("cpu") else ():
        if why := step.why_gpu():
            raise ConfigError(f"{why}. The device is {description}")


def _target(name: str, output: Output) -> Target:
    if output.format not in JPEG_FORMATS:
        return Target(name, output.steps, output.send)
    encode = Encode(column=output.send[0] if output.send else None, into="jpeg")
    return Target(name, (*output.steps, encode), ("jpeg",))


def caller(send: Sequence[str] | None) -> Target:
    """The output that is the Python program itself."""
    return Target(
        CALLER, (), None if send is None else (send,) if isinstance(send, str) else (*send,)
    )
