"""A recording as Chrome's trace events, which Perfetto opens."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamgpu.cli.bench.recorder import GPU_STAGES, Recorder, Span

_HOST, _GPU = 1, 2


def write_trace(path: Path, recorder: Recorder) -> None:
    trace = {"displayTimeUnit": "ms", "traceEvents": list(_events(recorder))}
    path.write_text(json.dumps(trace, separators=(",", ":")))


def _events(recorder: Recorder) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": _HOST, "args": {"name": "threads"}}
    if recorder.is_cuda:
        yield {"ph": "M", "name": "process_name", "pid": _GPU, "args": {"name": "CUDA streams"}}
    for tid, (pid, name, spans) in enumerate(_tracks(recorder), _GPU + 1):
        place = {"pid": pid, "tid": tid}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
        # Each before those inside it. Whole nanoseconds keep one that touches another from overlap.
        for span in sorted(spans, key=lambda span: (span.began, -span.ended)):
            began, ended = (round((at - recorder.began) * 1e9) for at in (span.began, span.ended))
            times = {"ts": began / 1000, "dur": (ended - began) / 1000}
            rows = {"args": {"rows": span.rows}} if span.rows else {}
            yield {"ph": "X", "name": span.stage, **place, **times, **rows}


def _tracks(recorder: Recorder) -> Iterator[tuple[int, str, list[Span]]]:
    seen = Counter[str]()
    for track in sorted(recorder.tracks, key=lambda track: track.name):
        if track.spans:
            seen[track.name] += 1
            yield _HOST, f"{track.name} {seen[track.name]}", track.spans
    for stage in GPU_STAGES if recorder.is_cuda else ():
        batches = recorder.on_gpu(stage)
        batches = batches[batches[:, 1] <= (recorder.full_at or recorder.ended)]
        yield _GPU, stage, [Span(stage, a, b, int(rows)) for a, b, rows in batches.tolist()]
