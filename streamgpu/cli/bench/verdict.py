"""Names the bottleneck, and what to do about it."""

from collections.abc import Sequence

from streamgpu.cli.bench.publishers import Load
from streamgpu.cli.bench.stages import Stage, Use

_BUSY = 0.7  # a saturated stage doesn't reach 1, as its thread also polls and waits for the GIL

_LARGER_MESSAGES = "put more records in each message (`Publisher.send_columns`; try --rows 1000)"
_ADVICE = {
    "copy": "publish by shm://, whose frames go to the GPU with no copy, or send smaller ones",
    "decode": "send fewer or smaller files; only baseline JPEG with `decode: auto` uses the GPU",
    "upload": "send fewer bytes (JPEG, grey or smaller frames), or add a GPU",
    "kernels": "`crop` or `resize` earlier, skip rows with `when`, or add a GPU",
    "download": "name fewer columns in `send`, or `resize` what is sent",
    "encode": "`resize` before encoding, or encode fewer rows with `when` or `filter`",
    "compute": "use a GPU or more cores, or `crop`, `resize` or `filter` earlier",
    "send": "send less (`send`, `filter`, `window`), or use `native` on `push` or `pub`",
}


def find_bottleneck(stages: Sequence[Stage], use: Use, load: Load, by_shm: bool) -> tuple[str, str]:
    """Its name, and a sentence."""
    top = max(stages, key=_busy)
    if _busy(top) >= _BUSY:
        return _blame(top, f"{top.what} ({_busy(top):.0%} busy)", load)
    # These hold the GIL most of the time, and so share one core. So does running small messages.
    in_python = [s for s in stages if s.name.split()[0] in ("receive", "results", "send")]
    if sum(map(_busy, in_python)) + use.running * load.is_small >= _BUSY:
        top = max(in_python, key=_busy)
        return _blame(top, f"Python's work for each message, most of all {top.what}", load)
    if use.slots >= _BUSY:
        if use.waiting >= use.slots / 3:
            cause = "that batches wait for earlier ones, as each stream's rows go in order"
            fix = "split the streams between daemons" if load.streams[1:] else "use more streams"
            return "turn", f"The bottleneck is {cause}: {fix}."
        top = max((stage for stage in stages if stage.name != "receive"), key=_busy)
        return _blame(top, f"that every slot is taken, most of all by {top.what}", load)
    if by_shm:
        return "publishers", "No stage is busy, so the publishers are the limit: add more of them."
    if not load.frames and load.is_small:
        fix = _LARGER_MESSAGES
    elif load.is_jpeg:
        fix = "add publishers (try --streams)"
    else:
        fix = f"publish by shm:// from the same host{', or else send JPEG' * bool(load.frames)}"
    return "sockets", f"No stage is busy, so the sockets are the limit: {fix}."


def _busy(stage: Stage) -> float:
    return stage.busy or 0


def _blame(stage: Stage, cause: str, load: Load) -> tuple[str, str]:
    if load.frames:
        fix = "split the sources between daemons"
    elif load.is_small:
        fix = _LARGER_MESSAGES
    else:
        fix = "use integer keys and columns of numbers, or split the sources between daemons"
    return stage.name, f"The bottleneck is {cause}: {_ADVICE.get(stage.name.split()[0], fix)}."
