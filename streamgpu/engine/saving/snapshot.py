"""All that a pipeline remembers, as the manifest and the parts of a checkpoint, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from streamgpu.backends.state import Saved
from streamgpu.compiler.graph import step_of
from streamgpu.compiler.operation import State
from streamgpu.compiler.plan import Setting, states_from
from streamgpu.engine.admitting.series import Detector
from streamgpu.engine.core import Core
from streamgpu.engine.job import UNKNOWN, Source
from streamgpu.engine.saving.checkpoint import Json, Part
from streamgpu.engine.saving.lineage import fingerprints, pair_outputs, successors
from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, Axis, Tensor, Viewport

_STREAMS = "(streams)"


def count_sources(core: Core) -> Json:
    """Call it with the scheduler's gate."""
    inputs = core.sources.items()
    return {
        "sources": {i: {n: _counters(s) for n, s in each.items()} for i, each in inputs},
        "detectors": [
            [i, n, *s.detector.saved()] for i, each in inputs for n, s in each.items() if s.detector
        ],
    }


def _counters(source: Source) -> list[Any]:
    lost = set(source.lost or ())
    return [source.count, source.epoch, source.expected, None in lost, *(lost - {None})]


def take_snapshot(core: Core, outputs: Mapping[str, str]) -> tuple[Json, Iterator[Part]]:
    """No batch may run until the parts have been read. `outputs` says where each leads."""
    ids = core.streams.silent()
    manifest = {
        "outputs": outputs,
        "steps": fingerprints(core.route),
        "streams": core.streams.names(ids).values.tolist(),
        "types": list(_types(core, ids)),
    }
    return manifest, _parts(core, ids)


def _types(core: Core, ids: Array) -> Iterator[list[Any]]:
    for key, (dtype, shape, axis), own in core.nulls.export():
        places = np.flatnonzero(np.isin(ids, own)).tolist() if own else []
        if places or not own:
            yield [*key, _to_json(Tensor(dtype, shape, axis=axis)), *places]


def _parts(core: Core, ids: Array) -> Iterator[Part]:
    yield {}, {"silences": core.streams.silences(ids), **core.gaps.export(ids)}
    with core.backend.states() as states:
        for id, state, streams, arrays in states.export():
            columns = [[name, _to_json(type), nulls] for name, type, nulls in state.origin.columns]
            about = {"state": id, **vars(state.origin), "columns": columns}
            yield about, {_STREAMS: ids.searchsorted(streams), **arrays}


def restore_snapshot(
    core: Core, outputs: Mapping[str, str], manifest: Json, parts: Iterator[Part], has_gap: bool
) -> list[str]:
    """Gives the steps whose state no longer fits them. `has_gap` says that rows came after it."""
    names, by_stream = manifest["streams"], dict(next(parts)[1])
    limit, core.streams.limit = core.streams.limit, len(names)  # which holds only for new ones
    ids = core.streams.ids(Column.host(names)) if names else np.zeros(0, np.int64)
    core.streams.limit = limit
    core.streams.backdate(ids, by_stream["silences"])
    core.gaps.adopt(ids, by_stream)
    for after, name, written, *places in manifest["types"]:
        type = _from_json(written)
        core.nulls.adopt((after, name), (type.dtype, type.shape, type.axis), ids[places].tolist())
    for input, sources in manifest["sources"].items():
        for name, (count, epoch, expected, had_gap, *lost) in sources.items():
            source = Source(name, count=count, epoch=epoch, expected=expected)
            # Where the sender counts, its numbers will show what was lost.
            source.lose(UNKNOWN if had_gap or (has_gap and expected is None) else lost)
            core.sources[input][name] = source
    for input, name, series, values, its_streams, expected in manifest["detectors"]:
        core.sources[input][name].detector = Detector(series, values, set(its_streams), expected)

    renamed, unfit = pair_outputs(manifest["outputs"], outputs), dict[str, None]()
    kept = successors(manifest["steps"], fingerprints(core.route), renamed)
    for about, saved in parts:
        step, arrays = step_of(about["state"]), dict(saved)
        id = kept.get(step, "") + about["state"].removeprefix(step)
        streams = ids[arrays.pop(_STREAMS)]
        if step in kept and (state := _rebuild(core, id, about)) and _fits(state, arrays):
            with core.backend.states() as states:
                states.adopt(Saved(id, state, streams, arrays))
        else:
            unfit[step] = None
    return list(unfit)


def _rebuild(core: Core, id: str, about: Json) -> State | None:
    columns = tuple((name, _from_json(type), nulls) for name, type, nulls in about["columns"])
    try:
        outlines = tuple((name, outline) for name, outline in about["outlines"])
        origin = Setting(columns, tuple(about["written"]), outlines)
        return states_from(core.route.placed[step_of(id)], origin).get(id)
    except Rejected:
        return None


def _fits(state: State, arrays: dict[str, Array]) -> bool:
    found = {name: (array.dtype, array.shape[1:]) for name, array in arrays.items()}
    return found == {name: (type.dtype, type.shape) for name, type in state.arrays}


def _to_json(type: Tensor) -> list[Any]:
    axis, view = (part and astuple(part) for part in (type.axis, type.view))
    return [np.lib.format.dtype_to_descr(type.dtype), type.shape, type.color, axis, view]


def _from_json(written: list[Any]) -> Tensor:
    descr, shape, color, axis, view = written
    dtype = np.lib.format.descr_to_dtype(descr)
    return Tensor(dtype, tuple(shape), color, axis and Axis(*axis), view and Viewport(*view))
