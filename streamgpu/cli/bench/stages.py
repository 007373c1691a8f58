"""From a recording to each stage's cost."""

from collections import Counter
from dataclasses import dataclass

from streamgpu.cli.bench.publishers import Load
from streamgpu.cli.bench.recorder import GPU_STAGES, STEP, Recorder


@dataclass(frozen=True)
class Stage:
    name: str
    what: str
    seconds_per_row: float
    busy: float | None
    """The share of its capacity that was in use. None for a wait, which has no capacity."""


@dataclass(frozen=True)
class Use:
    """What no one stage shows."""

    slots: float
    """The share of the slots that held a batch."""
    waiting: float
    """The share of the slots whose batch waited for its turn."""
    running: float
    """How many threads were computing or launching, on average."""


def list_stages(recorder: Recorder, rows: int, load: Load) -> list[Stage]:
    """In the order that a row meets them."""
    tracks, span = recorder.tracks, recorder.ended - recorder.began
    spent = _spent(recorder)

    def stage(name: str, what: str, seconds: float, lanes: int | None = 1) -> Stage:
        return Stage(name, what, seconds / rows, lanes and min(seconds / span / lanes, 1))

    queued = sum(track.queued for track in tracks) / max(sum(track.rows for track in tracks), 1)
    stages = [
        stage("receive", "decoding messages", spent["receive"]),
        Stage("queue", "waiting for a batch", queued, None),
    ]
    if recorder.is_cuda:
        gather = (
            ("decode", "decoding JPEG") if load.is_jpeg else ("copy", "copying to pinned memory")
        )
        stages.append(stage(*gather, spent["gather"], recorder.slots))
        doing = "uploading over PCIe", "running the steps on the GPU", "downloading over PCIe"
        for name, what in zip(GPU_STAGES, doing, strict=True):
            began, ended, _ = recorder.on_gpu(name).T
            stages.append(stage(name, what, float((ended - began).sum())))
        if spent["encode"]:
            stages.append(stage("encode", "encoding JPEG", spent["encode"], recorder.slots))
    else:
        what = f"{'decoding JPEG and ' * load.is_jpeg}running the steps on the CPU"
        stages.append(stage("compute", what, _in_slots(spent), recorder.slots))
    stages.append(stage("turn", "waiting for a stream's earlier batch", spent["turn"], None))
    stages.append(stage("results", "making rows of the results", spent["batch"]))
    for name in sorted(name for name in spent if name.startswith("send ")):
        stages.append(stage(name, f"encoding and sending for {name[5:]}", spent[name]))
    return stages


def in_use(recorder: Recorder) -> Use:
    tracks, span = recorder.tracks, recorder.ended - recorder.began
    slots = sum(track.in_batches for track in tracks) / span / recorder.slots
    waiting = sum(track.seconds["turn"] for track in tracks) / span / recorder.slots
    return Use(slots, waiting, _in_slots(_spent(recorder)) / span)


def list_steps(recorder: Recorder, rows: int) -> dict[str, float]:
    """Each one's seconds for a row on the CPU, the slowest first."""
    spent = _spent(recorder).most_common()
    return {name.removeprefix(STEP): s / rows for name, s in spent if name.startswith(STEP)}


def _spent(recorder: Recorder) -> Counter[str]:
    spent = Counter[str]()
    for track in recorder.tracks:
        spent.update(track.seconds)
    return spent


def _in_slots(spent: Counter[str]) -> float:
    return sum(s for name, s in spent.items() if name == "slot" or name.startswith(STEP))
