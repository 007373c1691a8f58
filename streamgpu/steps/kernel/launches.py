"""The order in which a kernel's functions run, and how their threads are laid on the GPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from pydantic import model_validator

from streamgpu.compiler.declared import Count, Counted
from streamgpu.compiler.opaque import DeviceArray, Opaque, Queue
from streamgpu.compiler.operation import THREADS, Call, Launch
from streamgpu.compiler.settings import Name, Settings
from streamgpu.model.errors import Rejected
from streamgpu.steps.kernel.program import WARP, Program, Signature

ONCE = Count("1")
TURNS = "turns"
"""Scratch of two ints; see own.cuh."""

_MOST_FOR_A_TEAM = 4 * THREADS
_MOST_LAUNCHES = 10_000
_IN_A_LINE = 8  # calls of a short function by one CUDA thread; own.cuh has the same
_WIDE = 1 << 17  # threads in a row, from which an eighth of them still keep a GPU busy


class Launches(Settings):
    """One function, or a list of these."""

    function: Name | None = None
    threads: Counted | None = None
    repeat: Counted = ONCE
    launches: tuple["Launches", ...] = ()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.function) == bool(self.launches):
            raise ValueError("needs either `function` or `launches`")
        return self


@dataclass(frozen=True, eq=False)
class Stage:
    """The same, with its function found, and the `threads` that it inherits."""

    signature: Signature | None
    threads: Count | None
    repeat: Count
    stages: tuple["Stage", ...]

    @classmethod
    def of(cls, written: Launches, program: Program, threads: Count | None = None) -> "Stage":
        threads = written.threads or threads
        stages = tuple(cls.of(inner, program, threads) for inner in written.launches)
        signature = program.signature(written.function) if written.function else None
        stage = cls(signature, threads, written.repeat, stages)
        if threads and not threads.names:
            stage.count({}, 0)
        return stage

    def walk(self) -> Iterator["Stage"]:
        yield self
        for stage in self.stages:
            yield from stage.walk()

    @property
    def signatures(self) -> list[Signature]:
        return list(dict.fromkeys(stage.signature for stage in self.walk() if stage.signature))

    @property
    def is_single(self) -> bool:
        return not self.stages and self.repeat == ONCE

    def count(self, sizes: Mapping[str, int], usual: int) -> int:
        """Its threads. Raises `Rejected` if they would share a block or a warp with another row."""
        if not (found := self.signature):
            return 0
        if self.threads:
            threads = self.threads.evaluate(sizes)
        else:  # without `thread`, each would do all of the row's work
            threads = usual if found.takes_thread else 1
        if threads % found.group:
            uses = "warp functions" if found.group == WARP else "__shared__ or __syncthreads"
            need = f"`threads` must be a multiple of {found.group}, got {threads}"
            raise Rejected("shape", f"{found.place}: {found.name} uses {uses}, so {need}")
        return threads

    @property
    def unsized(self) -> list[Signature]:
        """The functions that the config gives no `threads`."""
        return [stage.signature for stage in self.walk() if stage.signature and not stage.threads]

    def unrolled(self, sizes: Mapping[str, int], outer: int = 0) -> Iterator[tuple["Stage", int]]:
        """Each run of a function, with its `iteration`."""
        for own in range(self.repeat.evaluate(sizes)):
            iteration = outer if self.repeat == ONCE else own
            if self.signature:
                yield self, iteration
            for stage in self.stages:
                yield from stage.unrolled(sizes, iteration)


def entry_point(signature: Signature) -> str:
    return f"streamgpu_run_{signature.name}"


def plan_launches(
    root: Stage, sizes: Mapping[str, int], usual: int, words: Sequence[str | int], has_state: bool
) -> list[Launch | Call]:
    """`usual` is the default of `threads`, and `words` are what every entry point takes."""
    threads = {stage: stage.count(sizes, usual) for stage in root.walk()}
    most = max(threads.values())
    if most <= _MOST_FOR_A_TEAM and (has_state or not root.is_single):
        team = next(size for size in (1, WARP, THREADS) if most <= size or size == THREADS)
        counts = [
            n for stage in root.walk() for n in (threads[stage], stage.repeat.evaluate(sizes))
        ]
        arguments = team, *words, *counts
        return [Launch("streamgpu_walk", team, arguments, "stream" if has_state else "row")]

    launches = []
    for stage, iteration in islice(root.unrolled(sizes), _MOST_LAUNCHES + 1):
        assert stage.signature
        span = count = threads[stage]
        if stage.signature.is_short and count >= _WIDE:
            span = -(-count // (_IN_A_LINE * THREADS)) * THREADS
        arguments = count, span, iteration, TURNS if has_state else 0, *words
        name = entry_point(stage.signature)
        launches.append(Launch(name, span, arguments, "stream" if has_state else "row"))
    if len(launches) > _MOST_LAUNCHES:
        raise Rejected("limit", f"a row would take over {_MOST_LAUNCHES:,} launches; repeat less")
    if not has_state:
        return [*launches]
    count_turns, next_turn = (
        Launch(f"streamgpu_{name}", 1, (TURNS,), "stream") for name in ("count", "next")
    )
    in_turns = Call(Opaque(_take_turns, (TURNS,)), (*launches, next_turn))
    return [zeroing(TURNS, 8), count_turns, in_turns]


def zeroing(name: str, nbytes: int) -> Launch:
    return Launch("streamgpu_zero", -(-nbytes // 64), (name, nbytes))


def _take_turns(queue: Queue, turns: DeviceArray) -> None:
    """Any thread may read what any other wrote to the state, so a stream's rows run one by one."""
    for _ in range(queue.read(turns.rows(0, 1))[0, 1] if turns.shape[0] > 1 else 1):
        queue.launch()
