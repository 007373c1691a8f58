"""What follows from a pipeline's config: its ends by name, its route and its files."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from streamgpu.compiler.files import files_in
from streamgpu.compiler.route import Route, Target, make_route
from streamgpu.compiler.step import Step
from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.config.ends import Input, Output
from streamgpu.engine.config.stream_values import table_of
from streamgpu.model.errors import Error
from streamgpu.steps import Encode
from streamgpu.wire.formats import JPEG_FORMATS

if TYPE_CHECKING:
    from streamgpu.engine.config.pipeline import Pipeline


def all_steps(pipeline: Pipeline) -> list[Step]:
    return [*pipeline.steps, *(step for output in pipeline.outputs for step in output.steps)]


def files_of(pipeline: Pipeline) -> list[Path]:
    """Beside its own: those whose change is a change of the config."""
    steps = [(step.files(), step) for step in all_steps(pipeline)]
    named: list[object] = [pipeline.streams, steps]
    with suppress(OSError, Error):  # a CSV file may have changed since it was checked
        named.append(table_of(pipeline.streams))
    return list(dict.fromkeys(files_in(named)))


def caller_input(pipeline: Pipeline) -> Input:
    """What Python calls go by: the first input's `records`, `color` and `rate`; no drops."""
    first = pipeline.inputs[0] if pipeline.inputs else Input.model_construct()
    return Input.model_construct(records=first.records, color=first.color, rate=first.rate)


def named_inputs(pipeline: Pipeline) -> dict[str, Input]:
    return {end.name or f"input{i}": end for i, end in enumerate(pipeline.inputs)}


def named_outputs(pipeline: Pipeline) -> dict[str, Output]:
    return {end.name or f"output{i}": end for i, end in enumerate(pipeline.outputs)}


def route_of(pipeline: Pipeline, *others: Target) -> Route:
    return make_route(pipeline.steps, [*targets_of(pipeline), *others])


def targets_of(pipeline: Pipeline) -> list[Target]:
    return [_target(name, output) for name, output in named_outputs(pipeline).items()]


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
