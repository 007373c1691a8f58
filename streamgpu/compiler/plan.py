"""A plan: the work that one route needs for one schema, whichever back end runs it."""

from collections.abc import Iterator
from dataclasses import dataclass

from streamgpu.compiler.graph import Binding, Fate, Node, Value
from streamgpu.compiler.operation import Jpeg, State
from streamgpu.compiler.route import Route
from streamgpu.compiler.scope import Flow, Scope
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Schema, Tensor


@dataclass(frozen=True)
class Outcome:
    """What a plan gives at the end of one route's steps."""

    route: Route
    fate: Value | None
    columns: dict[str, Binding]
    """Those that steps wrote and that leave here."""
    written: dict[str, Binding]
    passed: frozenset[str]
    """Array columns that leave here as they came."""
    regrouped: Binding | None
    forks: tuple["Outcome", ...]

    def values(self) -> Iterator[Value]:
        if self.fate:
            yield self.fate
        for binding in (*self.columns.values(), self.regrouped):
            yield from binding.parts if binding else ()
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
    """By step id."""
    compressed: Value | None
    """The input that comes as image files, if one does."""

    @property
    def encodings(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.operation.cuda, Jpeg)]


def make_plan(
    route: Route, schema: Schema, *, skip: str | None = None, compressed: bool = False
) -> Plan:
    """Raises `Rejected` if a step can't take these types.

    `skip` leaves one output out. If `data` is `compressed`, even passing it on is the plan's work.
    """
    columns = {
        name: Binding(
            Value(type),
            Value(Tensor.of(bool)) if nullable else None,
            Value(Tensor.of("int32")) if type.is_table else None,
        )
        for name, type, nullable in schema
    }
    flow = Flow([], [], dict(columns), {"data": columns["data"]} if compressed else {})
    outcome = _build(route, flow, skip)
    results = tuple(dict.fromkeys(outcome.values()))

    needed, nodes = set(results), []
    for node in reversed(flow.nodes):
        # State must see every row, also when this batch's results are of use to nobody.
        if node.operation.state or needed.intersection(node.outputs):
            needed.update(node.needs)
            nodes.append(node)
    nodes.reverse()
    inputs = {
        value: (name, part)
        for name, binding in columns.items()
        for part, value in vars(binding).items()
        if value in needed
    }
    states = {node.step: node.operation.state for node in nodes if node.operation.state}
    files = columns["data"].values if compressed and columns["data"].values in inputs else None
    return Plan(inputs, tuple(nodes), results, outcome, tuple(flow.fates), states, files)


def _build(route: Route, flow: Flow, skip: str | None) -> Outcome:
    before = flow.fate
    for placed in route.steps:
        try:
            scope = Scope(flow, placed.id, placed.column, placed.writes, placed.step.when)
            placed.step.build(scope)
        except Rejected as error:
            raise Rejected(error.reason, f"{placed.id}: {error}") from None
    forks = tuple(_build(fork, flow.fork(), skip) for fork in route.forks if fork.owner != skip)
    leaving, passed = {}, frozenset[str]()
    if route.owner and not route.then:
        passed = frozenset(route.last if route.send is None else route.send).difference(
            flow.written
        )
        leaving = {
            name: binding
            for name, binding in flow.written.items()
            if is_sent(route, name, binding.values.type.kind == "array")
        }
    fate = None if flow.fate is before else flow.fate
    return Outcome(route, fate, leaving, flow.written, passed, flow.regrouped, forks)


def is_sent(route: Route, name: str, is_array: bool) -> bool:
    """By default every scalar and table is, and the column written last."""
    if route.send is not None:
        return name in route.send
    return not is_array or name in route.last
