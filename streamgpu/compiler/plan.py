"""A plan: the work that one route needs for one schema, whichever back end runs it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamgpu.compiler.constants import Dense, Picked, Sparse, Stack, outline, picking, stand_in
from streamgpu.compiler.flow import Flow
from streamgpu.compiler.graph import Binding, Fate, Node, Regrouping, Sight, Value
from streamgpu.compiler.operation import Jpeg, Kernels, Operation, Origin, State
from streamgpu.compiler.route import Route
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.step import Placed
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import Kind
from streamgpu.model.schema import Array, Schema, Tensor

KEYS = "(keys)"
"""A schema with this column leaves it to the back end to find each row's stream."""
TOO_MANY = Fate("rejected", "limit")


@dataclass(frozen=True)
class Setting(Origin):
    """With the `outline` of each column that the step reads from the files of `streams`."""

    outlines: tuple[tuple[str, int | None], ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What a plan gives at the end of one route's steps."""

    route: Route
    fate: Value | None
    columns: dict[str, Binding]
    """Those that steps wrote and that leave here."""
    written: dict[str, Binding]
    overflows: dict[str, Binding]
    regrouped: Regrouping | None
    forks: tuple["Outcome", ...]

    def passes(self, name: str) -> bool:
        """Whether an array column leaves here as it came."""
        return name not in self.written and self.route.sends(name, True)

    @property
    def passed(self) -> set[str]:
        """All such columns."""
        named = (n for r in self.route.walk() for n in (*r.reads, *r.last, *(r.send or ())))
        return set(filter(self.passes, named))

    @property
    def ends(self) -> tuple["Outcome", ...]:
        return self.forks or (self,)

    def values(self) -> Iterator[Value]:
        if self.fate:
            yield self.fate
        for binding in (*self.columns.values(), *self.overflows.values()):
            yield from binding.parts
        if self.regrouped and self.regrouped.late:
            yield self.regrouped.late
        for fork in self.forks:
            yield from fork.values()


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: dict[Value, tuple[str, str]]
    """What anything reads of the schema's columns: each one's name, and which part of `Column`."""
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    outcome: Outcome
    fates: tuple[Fate, ...]
    states: dict[str, State]
    """By state id."""
    compressed: Value | None
    """The input that comes as image files, if one does."""
    file_kind: Kind | None
    keys: Value | None
    """The input of integer keys, if finding each row's stream is left to the back end."""
    refused: Value | None
    """Which the back end then writes: true where the stream would be one too many."""
    sights: dict[str, Sight]
    """Columns that are among the results so that somebody can look at them."""

    @cached_property
    def items(self) -> list[Value]:
        return [node.items for node in self.nodes if node.items]

    @cached_property
    def masks(self) -> dict[str, Value]:
        """By state id: true in the rows that reach it. A state that all rows reach has none."""
        return {node.state_id: node.active for node in self.nodes if node.state_id and node.active}

    @cached_property
    def flags(self) -> set[Value]:
        """The results that only say which rows have ended, or are late."""
        late = (end.regrouped.late for end in self.outcome.ends if end.regrouped)
        fates = (outcome.fate for outcome in (self.outcome, *self.outcome.forks))
        return {value for value in (*fates, *late) if value}

    @property
    def further_bytes(self) -> int:
        """Of the items that a row usually makes, past the first of each kind."""
        kinds = [node.operation.items for node in self.nodes if node.operation.items]
        return sum(kind.dtype.itemsize * (kind.usual - 1) for kind in kinds)

    @property
    def encodings(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.operation.cuda, Jpeg)]


def make_plan(
    route: Route,
    schema: Schema,
    *,
    skip: str | None = None,
    compressed: Kind | None = None,
    watched: bool = False,
    stacks: Mapping[str, Stack] | None = None,
) -> Plan:
    """Raises `Rejected` if a step can't take these types.

    `skip` leaves one output out. If `data` is `compressed`, even passing it on is the plan's work.
    If it is `watched`, every column that a step writes is a result.
    A column that has one of the `stacks` comes as an index, and steps see the array that it picks.
    """
    columns = _bindings(schema)
    flow = Flow([], [], dict(columns), {"data": columns["data"]} if compressed else {})
    for name, stack in (stacks or {}).items():
        _add_stack(name, stack, flow)
    for name, binding in columns.items():
        if binding.length and not binding.values.type.shape[0]:
            _add_room(name, binding, flow)
    keys, refused = None, None
    if KEYS in columns:
        keys, refused = columns[KEYS].values, Value(Tensor.of(bool))
        Scope(flow, "streams", "", (), None).remove(refused, TOO_MANY)
    outcome = _build(route, flow, skip, None)
    sights = flow.sights if watched else {}
    seen = (part for binding, fate in sights.values() for part in (*binding.parts, fate) if part)
    errors = (fate.errors for fate in flow.fates if fate.errors)
    results = tuple(dict.fromkeys([*outcome.values(), *seen, *errors]))

    needed, nodes = {*results, *filter(None, [keys])}, []
    for node in reversed(flow.nodes):
        # State must see every row, also when this batch's results are of use to nobody.
        if node.operation.state or needed.intersection(node.outputs):
            needed.update(node.needs)
            nodes.append(node)
    nodes.reverse()
    for value, (stack, index) in flow.picked.items():
        if isinstance(stack, Sparse) and value in needed:
            [name] = (name for name, binding in columns.items() if binding.values is index)
            raise Rejected("dtype", f"{name} is sparse, so only `@` in an expression can read it")
    inputs = {
        value: (name, part)
        for name, binding in columns.items()
        for part, value in vars(binding).items()
        if value in needed
    }
    files = columns["data"].values if compressed and columns["data"].values in inputs else None
    fates, states = tuple(flow.fates), _states(flow)
    kind = compressed if files else None
    return Plan(
        inputs, tuple(nodes), results, outcome, fates, states, files, kind, keys, refused, sights
    )


def states_from(placed: Placed, origin: Setting) -> dict[str, State]:
    """A step's states, as a plan once had them."""
    columns = _bindings(origin.columns)
    flow = Flow([], [], columns, {name: columns[name] for name in origin.written})
    for name, known in origin.outlines:
        stack = stand_in(columns[name].values.type, known)
        columns[name] = replace(columns[name], values=Value(Tensor.of("int32")))
        _add_stack(name, stack, flow)
    _add_step(placed, flow)
    return _states(flow)


def _bindings(schema: Schema) -> dict[str, Binding]:
    return {
        name: Binding(
            Value(type),
            Value(Tensor.of(bool)) if nullable else None,
            Value(Tensor.of("int32")) if type.is_table else None,
        )
        for name, type, nullable in schema
    }


def _add_stack(name: str, stack: Stack, flow: Flow) -> None:
    index, array = flow.columns[name], Value(stack.type)
    flow.columns[name], flow.picked[array] = (
        Binding(array, index.valid),
        Picked(stack, index.values),
    )
    if isinstance(stack, Dense):
        operation = picking(stack.content, stack.type)
        flow.nodes.append(Node("streams", operation, (index.values,), (array,)))


def _add_room(name: str, table: Binding, flow: Flow) -> None:
    """A message in which no row has an item has a table of no capacity, which steps refuse."""
    type = replace(table.values.type, shape=(1, *table.values.type.shape[1:]))

    def cpu(length: Array) -> Array:
        return np.zeros((len(length), *type.shape), type.dtype)

    # Like all spare room, it may hold anything on the GPU.
    operation = Operation({"result": type}, cpu, Kernels("", (), fused=False))
    assert table.length
    flow.nodes.append(Node("input", operation, (table.length,), (room := Value(type),)))
    flow.columns[name] = replace(table, values=room)


def _states(flow: Flow) -> dict[str, State]:
    return {
        node.state_id: replace(node.operation.state, origin=flow.origins[node.step])
        for node in flow.nodes
        if node.operation.state
    }


def _add_step(placed: Placed, flow: Flow) -> None:
    schema = tuple((name, b.values.type, b.valid is not None) for name, b in flow.columns.items())
    columns, written, first = dict(flow.columns), tuple(flow.written), len(flow.nodes)
    try:
        placed.step.build(Scope(flow, placed.id, placed.column, placed.writes, placed.step.when))
    except Rejected as error:
        raise Rejected(error.reason, f"{placed.id}: {error}") from None
    if any(node.operation.state for node in flow.nodes[first:]):
        read = ((name, columns[name].values) for name in columns if name in placed.reads)
        outlines = ((n, outline(flow.picked[v].stack)) for n, v in read if v in flow.picked)
        flow.origins[placed.id] = Setting(schema, written, tuple(outlines))


def _build(route: Route, flow: Flow, skip: str | None, before: Value | None) -> Outcome:
    for placed in route.steps:
        fate = flow.fate
        _add_step(placed, flow)
        for name in placed.writes:
            if (binding := flow.written.get(name)) and not binding.values.type.dtype.hasobject:
                flow.sights[f"{name} ({placed.id})"] = Sight(binding, fate)
    wanted = [fork for fork in route.forks if fork.owner != skip]
    forks = tuple(_build(fork, flow.fork(), skip, flow.fate) for fork in wanted)
    leaving = {
        name: binding
        for name, binding in flow.written.items()
        if route.sends(name, binding.values.type.kind == "array")
    }
    overflows = {n: flow.written[n] for n in route.overflows if n in flow.written}
    fate = None if flow.fate is before else flow.fate
    return Outcome(route, fate, leaving, flow.written, overflows, flow.regrouped, forks)
