"""Checks that a pipeline's parts suit each other, its device and its shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamgpu.backends.choose import find_mistakes, names_several
from streamgpu.compiler.route import MisplacedStep, Route
from streamgpu.compiler.step import RegroupingStep, RelayStep, Step
from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.admitting.fields import BadField, to_numbers
from streamgpu.engine.config.ends import Steps
from streamgpu.engine.config.loading import Misplaced
from streamgpu.engine.config.outline import all_steps, named_inputs, named_outputs, route_of
from streamgpu.engine.config.stream_values import examples, table_of
from streamgpu.model.batch import Column
from streamgpu.model.errors import ConfigError

if TYPE_CHECKING:
    from streamgpu.engine.config.pipeline import Pipeline

_UNSHARDABLE = "it can't be sharded"


def check_coherent(pipeline: Pipeline) -> None:
    """Raises `Misplaced` for the first part that doesn't suit the others."""
    if len(named_inputs(pipeline)) < len(pipeline.inputs):
        raise Misplaced("two inputs have the same name", "inputs")
    if len(named_outputs(pipeline).keys() - {CALLER}) < len(pipeline.outputs):
        raise Misplaced(f"outputs need different names, and not {CALLER!r}", "outputs")
    state, letters = pipeline.state, pipeline.dead_letters
    if state and letters and state.path == letters.path:
        raise Misplaced("`state` and `dead_letters` need a file each", "dead_letters")
    replies = [i for i, output in enumerate(pipeline.outputs) if output.socket == "reply"]
    for i in replies:
        if i != replies[0]:
            raise Misplaced("a request gets one reply, so one reply output", "outputs", i)
        if not any(end.socket == "rep" for end in pipeline.inputs):
            raise Misplaced("a reply output needs a rep input", "outputs", i)
        for step in *pipeline.steps, *pipeline.outputs[i].steps:
            if isinstance(step, RegroupingStep):
                problem = f"reply can't follow {step.name()}, whose rows answer no request"
                raise Misplaced(problem, "outputs", i)
    try:
        route = route_of(pipeline)
    except MisplacedStep as error:
        raise Misplaced(str(error), *_place_of(pipeline, error.step)) from None
    _check_numbers(pipeline, route)
    for step in all_steps(pipeline):
        if (source := step.own_source()) and (mistakes := find_mistakes(source)):
            raise Misplaced(f"{step.name()}: {mistakes}", *_place_of(pipeline, step))
        if pipeline.device == "cpu" and (why := step.why_gpu()):
            raise Misplaced(f"`device` is cpu, but {why}", *_place_of(pipeline, step))
    if names_several(pipeline.device):
        check_shardable(pipeline)


def _check_numbers(pipeline: Pipeline, route: Route) -> None:
    """Text in `streams`, such as 10s or 80 °C, would reject every row of a step that reads it."""
    made = {name for placed in route.placed.values() for name in placed.writes}
    made |= {"start", "end"}  # of a window
    read = {name for each in route.walk() for name in each.reads} - made | route.reads.keys()
    for name, value in examples(table_of(pipeline.streams)).items():
        if name in read and isinstance(value, str):
            try:
                to_numbers(name, Column.host([value]))
            except BadField:
                fix = "write a plain number, which for a duration is seconds"
                raise Misplaced(
                    f"streams: steps read {name}, but it is {value!r}; {fix}", "streams"
                ) from None


def check_shardable(pipeline: Pipeline) -> None:
    """Raises `Misplaced` if shards of it would give other results than the whole."""
    for i, end in enumerate(pipeline.inputs):
        if end.python:
            problem = "each shard would run this `python` input, and so repeat its rows"
            raise Misplaced(f"{_UNSHARDABLE}: {problem}; publish them instead", "inputs", i)
        if end.bind:
            problem = "shards share out the addresses that they `connect` to, and this binds"
            fix = "have the publishers bind, and list them in `connect`"
            raise Misplaced(f"{_UNSHARDABLE}: {problem}; {fix}", "inputs", i, "bind")
    for step in all_steps(pipeline):
        if isinstance(step, RelayStep) and step.mixes_streams:
            problem = f"{step.name()} joins streams, of which each shard has only some"
            fix = "move it to a second pipeline that reads this one's output"
            raise Misplaced(f"{_UNSHARDABLE}: {problem}; {fix}", *_place_of(pipeline, step))


def check_runs_on(steps: Sequence[Step], description: str) -> None:
    """Raises `ConfigError` if a step needs a GPU, and the back end so described is the CPU."""
    for step in steps if description.startswith("cpu") else ():
        if why := step.why_gpu():
            raise ConfigError(f"{why}. The device is {description}")


def _place_of(pipeline: Pipeline, step: Step) -> tuple[str | int, ...]:
    lists: dict[tuple[str | int, ...], Steps] = {(): pipeline.steps}
    lists |= {("outputs", i): output.steps for i, output in enumerate(pipeline.outputs)}
    return next(
        (
            (*place, "steps", i)
            for place, steps in lists.items()
            for i, listed in enumerate(steps)
            if listed is step
        ),
        ("outputs",),
    )
