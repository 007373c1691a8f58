"""The way that rows take through a pipeline's steps, before any types are known.

A route is some steps and then one of three ends: it forks to the outputs, a step regroups or
relays its rows into a new route, or it delivers. Everything up to such a step runs as one plan.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from streamgpu.compiler.derived import Derived
from streamgpu.compiler.graph import held_state
from streamgpu.compiler.step import Placed, RegroupingStep, RelayStep, Step
from streamgpu.model.batch import ROLES
from streamgpu.model.errors import ConfigError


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
    after: str = ""
    """The id of the step that regrouped or relayed its rows, if one did."""

    @cached_property
    def reads(self) -> dict[str, bool]:
        """The columns that its plan takes from a message, and whether it must have them."""
        wanted = {"seq": True}  # gives a constant its number of rows
        written: set[str] = set()
        for placed in self.steps:
            derived = placed.step.derived()
            for name in placed.reads:
                if (derived[name].column if name in derived else name) not in written:
                    wanted[name] = True
            if placed.step.when:  # the rows that skip it keep what they had
                wanted = {name: False for name in placed.writes if name not in written} | wanted
            written.update(placed.writes, placed.overflows)
        for fork in self.forks:
            for name, needed in fork.reads.items():
                if name not in written:
                    wanted[name] = needed or wanted.get(name, False)
        return wanted

    @cached_property
    def derived(self) -> dict[str, Derived]:
        steps = [placed.step for route in (self, *self.forks) for placed in route.steps]
        return {name: derived for step in steps for name, derived in step.derived().items()}

    @cached_property
    def named(self) -> frozenset[str]:
        """The columns that the outputs at the end of its plan ask for by name."""
        return frozenset(name for end in (self, *self.forks) for name in end.send or ())

    @cached_property
    def wanted(self) -> list[str]:
        """The columns that are read or asked for by name, here or later. They are sorted."""
        names = {name for route in self.walk() for name in (*route.reads, *route.named)}
        derived = {name: each for route in self.walk() for name, each in route.derived.items()}
        return sorted({derived[name].column if name in derived else name for name in names})

    @cached_property
    def is_sampled(self) -> bool:
        return any(placed.step.is_sampled for route in self.walk() for placed in route.steps)

    @cached_property
    def reads_seq(self) -> bool:
        return any("seq" in p.reads for route in (self, *self.forks) for p in route.steps)

    @cached_property
    def reads_gap(self) -> bool:
        """Here or later."""
        return any("gap" in placed.reads for placed in self.placed.values())

    @cached_property
    def overflows(self) -> tuple[str, ...]:
        """The flags by which its steps say that a row needed more than their capacity."""
        return tuple(name for placed in self.steps for name in placed.overflows)

    @property
    def held_state(self) -> str:
        return held_state(self.steps[-1].id)

    @cached_property
    def _keepers(self) -> frozenset[str | None]:
        return frozenset(end.owner for end in self.forks or [self] if end.relay or not end.then)

    def keeps_rows(self, skip: str | None) -> bool:
        """Whether any of its own rows can leave its plan, if one output is left out."""
        return len(self._keepers) > (skip is not None and skip in self._keepers)

    @property
    def relay(self) -> RelayStep | None:
        step = self.steps[-1].step if self.then else None
        return step if isinstance(step, RelayStep) else None

    @cached_property
    def mixes_streams(self) -> bool:
        return any(route.relay and route.relay.mixes_streams for route in self.walk())

    def sends(self, name: str, is_array: bool) -> bool:
        """Whether a column leaves its plan at its end.

        To an output by default every scalar and table does, and the column written last.
        """
        if self.then:
            later = (route.sends(name, is_array) for route in (self.then, *self.then.forks))
            return bool(self.relay) and (not is_array or name in self.then.reads or any(later))
        if not self.owner:
            return False
        if self.send is not None:
            return name in self.send
        return not is_array or name in self.last

    @cached_property
    def placed(self) -> dict[str, Placed]:
        """Its steps and all later ones, by id."""
        return {placed.id: placed for route in self.walk() for placed in route.steps}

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
            kept = None if isinstance(step, RegroupingStep) else default
            default = writes[0] if len(writes) == 1 or writes[:1] == (step.into,) else kept
            if isinstance(step, RegroupingStep | RelayStep):
                then = self.route(target, steps[i + 1 :], forks, default, last)
                return Route(owner, tuple(placed), then=replace(then, after=placed[-1].id))
        ends = tuple(self.route(fork, fork.steps, (), default, last) for fork in forks)
        return Route(owner, tuple(placed), ends, send=target.send if target else None, last=last)

    def _place(self, step: Step, owner: str | None, default: str | None) -> Placed:
        column = step.column if isinstance(step.column, str) else default or ""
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
