"""A pipeline as one of its shards runs it."""

import logging
from typing import Self

from pydantic import model_validator

from streamgpu.engine.config.coherence import check_shardable
from streamgpu.engine.config.ends import Output
from streamgpu.engine.config.loading import Misplaced
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.shards import Shard

log = logging.getLogger("streamgpu")


class Shardable(Pipeline):
    """Loading a config as this gives the line that keeps it from being sharded."""

    @model_validator(mode="after")
    def _is_shardable(self) -> Self:
        check_shardable(self)
        return self


class Movable(Shardable):
    """Its shards may run on any machine, and move to another."""

    @model_validator(mode="after")
    def _is_movable(self) -> Self:
        for side, ends in ("inputs", self.inputs), ("outputs", self.outputs):
            for i, end in enumerate(ends):
                if end.bind:
                    problem = "a shard has no lasting address to bind; `connect` to the subscriber"
                elif isinstance(end, Output) and end.socket == "pair":
                    problem = "a pair has one peer, and there are several shards; use push"
                elif local := [at for at in end.connect if not at.startswith("tcp://")]:
                    problem = f"{local[0]} leads to no other machine; use tcp://"
                else:
                    continue
                raise Misplaced(f"it can't run on a cluster: {problem}", side, i)
        return self


def share_of(pipeline: Pipeline, shard: Shard) -> Pipeline:
    """An input that is left without an address stays, so that the others keep their names."""
    inputs = tuple(
        end.model_copy(update={"connect": tuple(filter(shard.serves, end.connect))})
        for end in pipeline.inputs
    )
    changes: dict[str, object] = {"inputs": inputs}
    if state := pipeline.state:
        path = state.path.with_name(state.path.name + shard.mark)
        changes["state"] = state.model_copy(update={"path": path})
    if letters := pipeline.dead_letters:
        path = letters.path.with_name(letters.path.stem + shard.mark + letters.path.suffix)
        changes["dead_letters"] = letters.model_copy(update={"path": path})
    return pipeline.model_copy(update=changes)


def addresses(pipeline: Pipeline) -> list[str]:
    return list(dict.fromkeys(at for end in pipeline.inputs for at in end.connect))


def doubt_about(pipeline: Pipeline) -> str | None:
    """What only the data can show."""
    for end in pipeline.inputs:
        if "key" in end.records.model_fields_set:
            return (
                f"each `{end.records.key}` must come from one address only, or else each shard "
                "that hears of it keeps a state of its own"
            )
    return None


def tell_share(pipeline: Pipeline, shard: Shard) -> None:
    name, every = pipeline.name, addresses(pipeline)
    if own := sum(map(shard.serves, every)):
        log.info("%s: serving %d of %d addresses", name, own, len(every))
    else:
        idle = "so it idles until a reload gives it one"
        log.warning("%s: this shard has none of the %d addresses, %s", name, len(every), idle)
    if own and (doubt := doubt_about(pipeline)):
        log.warning("%s: %s", name, doubt)
