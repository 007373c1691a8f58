"""A user's pipeline with its ends replaced, so that nothing of theirs is reached or called."""

import math
import secrets
from contextlib import ExitStack
from dataclasses import dataclass

from streamgpu.cli.bench.publishers import Load, Order
from streamgpu.cli.bench.subscriber import Tap
from streamgpu.compiler.step import RegroupingStep
from streamgpu.engine.config.ends import Input, Output
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.stream_values import examples, table_of
from streamgpu.transport.ports import reserved_address

_TIMELESS = ("jpeg", "base64", "raw", "gnuradio")
_DRAIN = 2  # seconds; what is queued when a phase ends is of no interest
_TIMED_A_SECOND = 2000  # messages of one output, as the subscriber must decode them


@dataclass(frozen=True)
class Wiring:
    pipeline: Pipeline
    order: Order
    taps: list[Tap]


def with_outputs(pipeline: Pipeline) -> Pipeline:
    """A config of steps alone gets an output, so that its results have somewhere to go."""
    nowhere = Output.model_construct(socket="push")
    return pipeline.model_copy(update={"outputs": pipeline.outputs or (nowhere,)})


def with_values(pipeline: Pipeline) -> tuple[Pipeline, list[str]]:
    """Any stream gets a value in each column of `streams`, or else its rows would skip steps.

    Also gives those columns.
    """
    table = table_of(pipeline.streams)
    own = {name: value for name, value in table.get("*", {}).items() if value is not None}
    if values := examples(table) | own:
        pipeline = pipeline.model_copy(update={"streams": {**table, "*": values}})
    return pipeline, list(values)


def model_input(pipeline: Pipeline) -> Input:
    """The one to imitate: one that a reply output answers, else one by shm, else the first."""
    inputs = [end for end in pipeline.inputs if end.socket == "rep" or not _replies(pipeline)]
    return next(filter(_is_shm, inputs), inputs[0] if inputs else Input.model_construct())


def wire(
    pipeline: Pipeline, load: Load, ports: ExitStack, rate: float | None, fastest: float = math.inf
) -> Wiring:
    """New addresses each time. Nothing is dropped for overload, so that the rate is a real one.

    `ports` keeps the addresses reserved. `fastest` is the rate that the pipeline is known to reach.
    """
    model = model_input(pipeline)
    address, *others = (ports.enter_context(reserved_address()) for _ in (model, *pipeline.outputs))
    if _is_shm(model) and not load.is_jpeg:
        address = f"shm://bench-{secrets.token_hex(6)}"
    asks = model.socket == "rep"
    pinned = {name: type for name, type in model.records.fields.items() if name != load.time}
    feed = Input.model_construct(
        socket="rep" if asks else "pull",
        bind=(address,),
        records=model.records.model_copy(update={"time_unit": "ns", "fields": pinned}),
        color=model.color,
        rate=model.rate,
        decode=model.decode,
    )
    outputs, taps = [], []
    for output, at in zip(pipeline.outputs, others, strict=True):
        if output.socket != "reply":
            kind = "push" if output.socket in (None, "rep") else output.socket
            ends: dict[str, object] = {"socket": kind, "bind": (at,), "connect": (), "curve": None}
            ends |= {"python": None, "parameters": {}}
            output = output.model_copy(update=ends | {"overload": "block", "max_age": None})
            taps.append(Tap(at, kind, _share(pipeline, output, load, rate and min(rate, fastest))))
        outputs.append(output)
    changes = {"inputs": (feed,), "outputs": tuple(outputs), "drain_timeout": _DRAIN}
    changes |= {"state": None, "dead_letters": None}
    order = Order(address, "req" if asks else "push", rate, bool(rate) and _replies(pipeline))
    return Wiring(pipeline.model_copy(update=changes), order, taps)


def _share(pipeline: Pipeline, output: Output, load: Load, rate: float | None) -> float:
    """A window's time is its start, and some formats carry none, so neither can be timed."""
    regroups = any(isinstance(step, RegroupingStep) for step in (*pipeline.steps, *output.steps))
    if not rate or regroups or output.format in _TIMELESS:
        return 0
    return _TIMED_A_SECOND / (rate / load.rows if output.format == "native" else rate)


def _replies(pipeline: Pipeline) -> bool:
    return any(output.socket == "reply" for output in pipeline.outputs)


def _is_shm(end: Input) -> bool:
    return any(address.startswith("shm://") for address in (*end.bind, *end.connect))
