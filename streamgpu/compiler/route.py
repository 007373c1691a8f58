"""The way that rows take through a pipeline's steps, before any types are known.

A route is some steps and then one of three ends: it forks to the outputs, a step regroups its rows
into a new route, or it delivers. Everything up to a regrouping runs as one plan.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from streamgpu.compiler.expression import TextTest
from streamgpu.compiler.step import RegroupingStep, Step
from streamgpu.model.batch import ROLES
from streamgpu.model.errors import ConfigError


@dataclass(frozen=True)
class Placed:
    """A step with its defaults settled."""

    step: Step
    id: str
    column: str
    writes: tuple[str, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        expressions = self.step.expressions()
        return (*self.step.reads(self.column), *(name for e in expressions for name in e.reads))


@dataclass(frozen=True)
class Target:
    """An output, as far as routing cares."""

    name: str
    steps: Sequence[Step] = ()
    send: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Route:
    owner: str | None
    """The output whose ledger counts its rows; None for the pipeline's own."""
    steps: tuple[Placed, ...]
    forks: tuple["Route", ...] = ()
    then: "Route | None" = None
    send: tuple[str, ...] | None = None
    last: tuple[str, ...] = ()
    """The columns written last, which are sent by default."""

    @cached_property
    def reads(self) -> dict[str, bool]:
        """The columns that its plan takes from a message, and whether it must have them."""
        wanted = {"seq": True}  # gives a constant its number of rows
        written: set[str] = set()
        for placed in self.steps:
            wanted |= {name: True for name in placed.reads if name not in written}
            if placed.step.when:  # the rows that skip it keep what they had
                wanted = {name: False for name in placed.writes if name not in written} | wanted
            written.update(placed.writes)
        for fork in self.forks:
            for name, needed in fork.reads.items():
                if name not in written:
                    wanted[name] = needed or wanted.get(name, False)
        return wanted

    @cached_property
    def tests(self) -> dict[str, TextTest]:
        steps = [placed.step for route in (self, *self.forks) for placed in route.steps]
        return {k: v for step in steps for e in step.expressions() for k, v in e.tests.items()}

    def walk(self) -> Iterator["Route"]:
        """This route and all after it, each before those that it feeds."""
        yield self
        for route in (self.then,) if self.then else self.forks:
            yield from route.walk()


class MisplacedStep(ConfigError):
    """A step is valid by itself, but not where it stands."""

    def __init__(self, step: Step, problem: str) -> None:
        super().__init__(f"{step.name()}: {problem}")
        self.step = step


@dataclass
class _Router:
    ids: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)

    def route(
        self,
        target: Target | None,
        steps: Sequence[Step],
        forks: Sequence[Target],
        default: str | None,
        last: tuple[str, ...],
    ) -> Route:
        owner = target.name if target else None
        placed: list[Placed] = []
        for i, step in enumerate(steps):
            placed.append(self._place(step, owner, default))
            writes = placed[-1].writes
            last = writes or last
            if isinstance(step, RegroupingStep):
                default = writes[0] if len(writes) == 1 else None
                then = self.route(target, steps[i + 1 :], forks, default, last)
                return Route(owner, tuple(placed), then=then)
            default = writes[0] if len(writes) == 1 else default
        ends = tuple(self.route(fork, fork.steps, (), default, last) for fork in forks)
        return Route(owner, tuple(placed), ends, send=target.send if target else None, last=last)

    def _place(self, step: Step, owner: str | None, default: str | None) -> Placed:
        column = step.column or default or ""
        if "" in (*step.reads(column), *step.writes(column)):
            raise MisplacedStep(step, "needs `column`, as the step before it wrote several")
        if reserved := set(step.writes(column)) & {*ROLES, "gap"}:
            raise MisplacedStep(step, f"can't write {reserved.pop()!r}; name another with `into`")
        base = f"{owner}.{step.name()}" if owner else step.name()
        self.counts[base] += 1
        id = step.id or (base if self.counts[base] == 1 else f"{base}#{self.counts[base]}")
        if id in self.ids:
            raise MisplacedStep(step, f"another step has the id {id!r}")
        self.ids.add(id)
        return Placed(step, id, column, step.writes(column))


def make_route(steps: Sequence[Step], targets: Sequence[Target]) -> Route:
    return _Router().route(None, steps, targets, "data", ("data",))
