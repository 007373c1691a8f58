"""Frames from network cameras, webcams and video files."""

import queue
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from streamgpu.connectors.decoding import Camera, Decoder, Recording, Shared
from streamgpu.connectors.kinds import Duration, File, url_of

_TICK = 0.1
_PIXELS = 8192 * 4352  # the largest frame of any level of H.264 and H.265
_LEAVING = 1  # seconds for the decoders; one that waits for a silent camera ends by itself later


def _kind(given: Any) -> str | None:
    if isinstance(given, Mapping):
        return "several"
    if not isinstance(given, str | Path):
        return None
    # By any sign of a URL, or else the error for a mistyped one would quote its password.
    is_url = isinstance(given, str) and (":/" in given or {":", "@"} <= {*given})
    return "url" if is_url else "webcam" if str(given).startswith("/dev/") else "file"


_BY_KIND = Discriminator(
    _kind, "place", "must be one address, or a map from the names of streams to addresses"
)
_Url = Annotated[str, url_of(), Tag("url")]
_Webcam = Annotated[str, Tag("webcam")]
_File = Annotated[File, Tag("file")]
_One = Annotated[_Url | _Webcam | _File, _BY_KIND]
_Several = Annotated[dict[str, _One], Field(min_length=1), Tag("several")]
Places = Annotated[_Url | _Webcam | _File | _Several, _BY_KIND]


def video(
    url: Places,
    pace: bool = True,
    timeout: Duration = timedelta(seconds=10),
    options: dict[str, str] | None = None,
    pixels: Annotated[int, Field(ge=1, le=1 << 28)] = _PIXELS,
) -> Iterator[Any]:
    """BGR frames from a URL, a /dev/video device or a file, or from a map of streams to such."""
    news, stopping = threading.Event(), threading.Event()
    shared = Shared(options or {}, pixels, news, stopping)
    decoders: dict[str | None, Decoder] = {
        name: Recording(place, pace, shared)
        if isinstance(place, Path)
        else Camera(name, place, timeout.total_seconds(), shared)
        for name, place in _named(url).items()
    }
    for decoder in decoders.values():
        decoder.start()
    try:
        while decoders:
            if not news.wait(_TICK):
                yield None
            news.clear()
            for name, decoder in list(decoders.items()):
                has_ended = not decoder.is_alive()
                try:
                    frame, metadata = decoder.frames.get_nowait()
                except queue.Empty:
                    if has_ended:
                        del decoders[name]
                    continue
                news.set()
                yield name, frame, metadata
    finally:
        stopping.set()
        deadline = time.monotonic() + _LEAVING
        for decoder in decoders.values():
            decoder.join(max(deadline - time.monotonic(), 0))


def _named(url: Any) -> dict[str | None, str | Path]:
    return url if isinstance(url, dict) else {None: url}


def _has_camera(parameters: Mapping[str, Any]) -> bool:
    return not all(isinstance(place, Path) for place in _named(parameters["url"]).values())


video.is_live = _has_camera  # type: ignore[attr-defined]
