"""DECTRIS Stream V1: JSON parts that each say their `htype`, with pixels between them."""

import re
from collections.abc import Sequence
from typing import Any

from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.image_file import Piece
from streamgpu.model.lz4 import Compression
from streamgpu.model.message import Message
from streamgpu.wire import arrays, series
from streamgpu.wire.encodings import json_values
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, brief, to_name

LAYOUT = "[JSON with an `htype` of dheader-1.0, dimage-1.0 or dseries_end-1.0, and its parts]"

_OPENING = re.compile(
    rb'\s*\{\s*(?:"(?:frame|hash|header_detail|series)"[^{},]{1,80},\s*){0,3}'
    rb'"htype"\s*:\s*"(dheader|dimage|dseries_end)-1\.0"'
)
_TABLES = {
    "dflatfield-1.0": "flatfield",
    "dpixelmask-1.0": "pixel_mask",
    "dcountrate_table-1.0": "countrate_table",
}


def is_frame(parts: Sequence[Part]) -> bool:
    return (
        len(parts) >= 4
        and (found := _OPENING.match(parts[0])) is not None
        and found[1] == b"dimage"
    )


def recognises(incoming: Incoming) -> bool:
    return _OPENING.match(incoming.parts[0]) is not None


def decode(incoming: Incoming) -> Message:
    header = _map(incoming, 0)
    id = series.whole_number(header, "series")
    if header["htype"] == "dheader-1.0":
        return series.start(id, _start_values(incoming, header.get("header_detail")))
    if header["htype"] == "dseries_end-1.0":
        return series.end(id)
    times = _map(incoming, 3)
    fields = {key: times[key] / 1e9 for key in series.TIMES if type(times.get(key)) in (int, float)}
    number, frame = series.whole_number(header, "frame"), _pixels(incoming, 1)
    return series.exposure(id, number, [frame], fields | _appendix(incoming, 4))


def _start_values(incoming: Incoming, detail: object) -> dict[str, Any]:
    if detail not in ("basic", "all"):
        return _appendix(incoming, 1)
    values, at = _map(incoming, 1), 2
    while detail == "all" and at + 1 < len(incoming.parts):
        if name := _TABLES.get(str(_map(incoming, at).get("htype"))):
            values[name] = or_fault(_pixels, incoming, at)
        at += 2
    return values | _appendix(incoming, at)


def _map(incoming: Incoming, at: int) -> dict[str, Any]:
    if at >= (count := len(incoming.parts)):
        raise Rejected("undecodable", f"the detector's message has only {count} of its parts")
    if type(value := json_values.load(incoming.parts[at], incoming.limits)) is not dict:
        raise Rejected("undecodable", f"part {at + 1} of the detector's message isn't a JSON map")
    return value


def _pixels(incoming: Incoming, at: int) -> Piece:
    """From a part that describes them, width first, and the next."""
    about = _map(incoming, at)
    dtype, encoding = arrays.parse_dtype(about.get("type")), about.get("encoding", "<")
    shuffled = f"bs{8 * dtype.itemsize}-lz4<"
    kinds: dict[str, Compression | None] = {"<": None, "lz4<": "bare lz4", shuffled: "bslz4"}
    if type(encoding) is not str or encoding not in kinds:
        cause = f"a frame of {dtype} can have the encodings {list(kinds)}, not {brief(encoding)}"
        raise Rejected("undecodable", cause)
    sizes = list(reversed(arrays.parse_shape(about.get("shape"))))
    return series.to_pixels(incoming.parts[at + 1], kinds[encoding], dtype, sizes, incoming)


def _appendix(incoming: Incoming, at: int) -> dict[str, Any]:
    return {"appendix": to_name(incoming.parts[at])} if at < len(incoming.parts) else {}
