"""What the compiler makes of a route, in words."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgpu.cli.terminal import aligned, counted
from streamgpu.compiler.buffers import assign_buffers
from streamgpu.compiler.constants import Stack
from streamgpu.compiler.fusion import Pass, fuse
from streamgpu.compiler.graph import Node, step_of
from streamgpu.compiler.operation import Jpeg, Launch
from streamgpu.compiler.parts import COORDINATES
from streamgpu.compiler.plan import Outcome, Plan, make_plan
from streamgpu.compiler.route import Route
from streamgpu.compiler.source import write_source
from streamgpu.compiler.step import Placed, RegroupingStep
from streamgpu.engine.admitting.fields import to_numbers
from streamgpu.engine.config.ends import Input
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.model.batch import ROLES, Column
from streamgpu.model.schema import JPEG, Axis, Schema, Tensor


class Given(NamedTuple):
    """A column that a plan starts from."""

    type: Tensor | None
    """None if it stays on the host."""
    nullable: bool = False
    is_array: bool = False
    """As outputs see it: a record's list is sent as it came, unless its type is pinned."""
    stack: Stack | None = None
    """Set if it is from `streams`, and only an index goes up."""

    def __str__(self) -> str:
        if self.stack:
            return f"{self.stack.type}, kept on the device"
        return str(self.type or "on the host")


_INTEGER = Given(Tensor.of(np.int64))
_ROLES = {"stream": Given(None), "seq": _INTEGER, "time": _INTEGER}


def sample_columns(
    settings: Input,
    route: Route,
    frame: Tensor | None,
    record: Mapping[str, object],
    listed: StreamValues,
) -> dict[str, Given]:
    """The columns that such a message would arrive with. A field from nowhere is one number."""
    columns = _ROLES | {"gap": Given(Tensor.of(bool))}
    rate = settings.rate or record.get("rate")
    axis = Axis(rate) if isinstance(rate, int | float) and rate > 0 else None
    if frame:
        columns["data"] = Given(replace(frame, color=settings.color, axis=axis), is_array=True)
    for name, (stack, *_) in listed.stacks.items():
        if name not in record:
            columns.setdefault(name, Given(Tensor.of(np.int32), is_array=True, stack=stack))
    needed = [name for name, is_needed in route.reads.items() if is_needed]
    needed = [name for name in needed if not (frame and name in COORDINATES)]
    sample = {**listed.examples, **record}
    for name in *record, *(route.derived[n].column if n in route.derived else n for n in needed):
        pinned = settings.records.fields.get(name)
        if name not in columns and (pinned or name in route.reads):
            values = to_numbers(name, Column.host([sample.get(name, 0)]), pinned).values
            type = Tensor(values.dtype, values.shape[1:], settings.color, axis)
            columns[name] = Given(type, True, bool(pinned and type.shape))
        columns.setdefault(name, Given(None))
    return columns


def describe(
    route: Route,
    columns: Mapping[str, Given],
    *,
    source: bool,
    bare: Collection[str],
    title: str = "input",
) -> Iterator[str]:
    """Its plan, and then those of the rows that it regroups. Raises `Rejected` as a step does.

    `bare` names the outputs whose format is `jpeg`.
    """
    schema = _schema(route, columns)
    stacks = {name: stack for name, *_ in schema if (stack := columns.get(name, _INTEGER).stack)}
    plan = make_plan(route, schema, stacks=stacks)
    passes = fuse(plan)
    outcomes = plan.outcome, *plan.outcome.forks
    made = {end.route: _onward(end, columns) for end in outcomes if end.route.then}
    sections: dict[str, Sequence[tuple[str, ...]]] = {
        title: [(name, str(columns[name])) for name in columns if name not in (*ROLES, "gap")],
        "steps": list(_steps(route, schema, stacks, made)),
        "outputs": [
            (
                owner,
                "sends " + ("the JPEG file alone" if owner in bare else _sent(outcome, columns)),
            )
            for outcome in outcomes
            if (owner := outcome.route.owner) and not outcome.route.then
        ],
        "kernels": [_kernel(number, current) for number, current in enumerate(passes, 1)],
        "nvJPEG": [_encoding(node) for node in plan.encodings],
        "memory": list(_memory(plan, passes)) if passes or plan.encodings else [],
    }
    for heading, rows in sections.items():
        if rows:
            yield from (heading, *aligned(rows, "  "), "")
    for number, current in enumerate(passes if source else (), 1):
        yield f"// {number}: {', '.join(current.steps)}"
        yield from (*write_source(current).text.splitlines(), "")
    for before, new in made.items():
        assert before.then
        title = f"rows of {before.steps[-1].id}"
        yield from describe(before.then, new, source=source, bare=bare, title=title)


def _schema(route: Route, columns: Mapping[str, Given]) -> Schema:
    schema = []
    for name, is_needed in route.reads.items():
        type, nullable, *_ = columns.get(name, Given(None))
        if name in route.derived:
            made = route.derived[name](Column.host([None]))
            type = Tensor(made.values.dtype, made.values.shape[1:])
            schema.append((name, type, made.valid is not None))
        elif type or (is_needed and not (name in COORDINATES and "data" in columns)):
            schema.append((name, type or Tensor.of(np.float64), nullable or not type))
    return tuple(schema)


def _onward(outcome: Outcome, before: Mapping[str, Given]) -> dict[str, Given]:
    """The columns that the next plan starts from."""
    if not outcome.regrouped:
        written = {
            name: Given(b.values.type, b.valid is not None, b.values.type.kind == "array")
            for name, b in outcome.columns.items()
            if name.isidentifier()
        }
        return {**before, **written}
    kind = outcome.regrouped.node.operation.items
    columns = _ROLES | {name: given for name, given in before.items() if given.stack}
    assert kind
    for name, column in kind.columns(np.zeros(1, kind.dtype)).items():
        dtype = np.dtype(np.int64) if column.values.dtype.kind == "M" else column.values.dtype
        type = Tensor(dtype, column.values.shape[1:], axis=kind.axes.get(name))
        columns[name] = Given(
            None if column.is_host else type, column.valid is not None, column.is_array
        )
    return columns


def _steps(
    route: Route,
    schema: Schema,
    stacks: Mapping[str, Stack],
    made: Mapping[Route, Mapping[str, Given]],
    before: tuple[Placed, ...] = (),
) -> Iterator[tuple[str, ...]]:
    for placed in route.steps:
        before = (*before, placed)
        # A plan keeps only each column's last type, so plan as far as this step.
        written = make_plan(Route(None, before), schema, stacks=stacks).outcome.written
        if isinstance(placed.step, RegroupingStep):
            new = (n for n, given in made[route].items() if n not in ROLES and not given.stack)
            yield placed.id, "makes new rows", ", ".join(new)
        elif not placed.writes:
            yield placed.id, "writes nothing", ""
        else:
            for i, name in enumerate(placed.writes):
                yield "" if i else placed.id, name, _type(written[name].values.type)
    for fork in route.forks:
        yield from _steps(fork, schema, stacks, made, before)


def _type(type: Tensor) -> str:
    if type.color != "bgr" and type.is_image and (type.shape[2:] or type.color == "nv12"):
        return f"{type}, {type.color.upper()}"
    if type.dtype.hasobject:
        return "JPEG file" if type.dtype is JPEG else "on the host"
    return str(type)


def _sent(outcome: Outcome, columns: Mapping[str, Given]) -> str:
    route = outcome.route
    names = [*ROLES]
    for name, given in columns.items():
        if name not in outcome.written and route.sends(name, given.is_array):
            names.append(name)
    for name, binding in outcome.columns.items():
        names += [name, f"{name}_overflow"] if binding.length else [name]
    return ", ".join(dict.fromkeys([*names, *(route.send or ())]))


def _kernel(number: int, current: Pass) -> tuple[str, ...]:
    launches = current.kernels.launches
    is_tiled = any(isinstance(each, Launch) and each.threads == "tiles" for each in launches)
    tile = "tile {}x{}".format(*current.tile) if is_tiled else "no tile"
    names = ", ".join(launch.name for launch in launches)
    return str(number), " + ".join(current.steps), tile, f"launches {names}"


def _encoding(node: Node) -> tuple[str, ...]:
    settings = node.operation.cuda
    assert isinstance(settings, Jpeg)
    return node.step, f"encodes {node.inputs[0].type}", f"at quality {settings.quality}"


def _memory(plan: Plan, passes: list[Pass]) -> Iterator[tuple[str, ...]]:
    buffers = assign_buffers(plan, passes).sizes
    states = dict.fromkeys(map(step_of, plan.states))
    yield "up, per row", _size(sum(value.type.nbytes for value in plan.inputs)), ""
    yield "on the GPU, per row", _size(sum(buffers)), f"in {counted(len(buffers), 'buffer')}"
    down = sum(value.type.nbytes for value in plan.results if not value.type.dtype.hasobject)
    files = f"and {counted(len(plan.encodings), 'JPEG file')}" if plan.encodings else ""
    yield "down, per row", _size(down), files
    yield "state, per stream", _size(sum(s.nbytes for s in plan.states.values())), ", ".join(states)


def _size(nbytes: int) -> str:
    for unit, shift in ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if nbytes >> shift:
            return f"{nbytes / (1 << shift):.2f} {unit}"
    return f"{nbytes} B"
