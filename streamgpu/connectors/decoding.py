"""The threads that decode one camera or one file, with PyAV."""

import logging
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from streamgpu import Error, Rejected
from streamgpu.connectors.kinds import shown

log = logging.getLogger("streamgpu")

_WAITING = 4  # decoded frames
_STALE = 1_000_000_000  # nanoseconds that a camera's packet may wait to be decoded
_FIRST_RETRY, _LAST_RETRY = 0.25, 5
_REMINDER = 600  # seconds between two log lines for the same fault
_RTSP = {"rtsp_transport": "tcp", "allowed_media_types": "video"}  # UDP loses parts of frames


@dataclass(frozen=True)
class Shared:
    """What the decoders of one input have in common."""

    options: dict[str, str]
    pixels: int
    news: threading.Event
    stopping: threading.Event


class Decoder(threading.Thread):
    """Puts each frame, or why there is none, in `frames` with its metadata, and sets `news`."""

    def __init__(self, title: str, shared: Shared) -> None:
        super().__init__(name="video", daemon=True)
        self.frames: queue.Queue[tuple[Any, dict[str, Any]]] = queue.Queue(_WAITING)
        self._title, self._news, self._stopping = title, shared.news, shared.stopping
        self._most_pixels = shared.pixels
        # FFmpeg checks this before it allocates, but counts a frame's padding too.
        self._limit = {"max_pixels": str(shared.pixels * 5 // 4 + (1 << 16))}
        self._options = self._limit | shared.options
        self._reformatter = VideoReformatter()  # a frame's own would set itself up each time

    def _video_of(self, container: InputContainer) -> av.VideoStream:
        if not container.streams.video:
            raise Error("it has no video")
        stream = container.streams.video[0]
        stream.codec_context.options = dict(self._limit)  # the container's are only for probing
        return stream

    def _decode(self, packet: Any) -> list[av.VideoFrame]:
        """What can't be decoded costs only itself."""
        try:
            return list(packet.decode())
        except (av.InvalidDataError, av.ArgumentError) as error:
            codec = packet.stream.codec_context
            # Some codecs forget the size that they refuse.
            is_large = codec.width * codec.height > self._most_pixels or (
                not codec.width and isinstance(error, av.ArgumentError)
            )
            self._put(self._too_large() if is_large else self._undecodable(error), {})
            return []

    def _pixels(self, frame: av.VideoFrame) -> Any:
        if frame.width * frame.height > self._most_pixels:
            return self._too_large()
        return self._reformatter.reformat(frame, format="bgr24").to_ndarray()

    def _too_large(self) -> Rejected:
        fix = f"raise the parameter `pixels` (now {self._most_pixels}) to allow it"
        return Rejected("limit", f"{self._title}: a frame has too many pixels; {fix}")

    def _undecodable(self, error: Exception) -> Rejected:
        return Rejected("undecodable", f"{self._title}: {_cause(error)}")

    def _put(self, frame: Any, metadata: dict[str, Any]) -> None:
        raise NotImplementedError


class Recording(Decoder):
    """Gives every frame, however slowly they are taken."""

    def __init__(self, path: Path, pace: bool, shared: Shared) -> None:
        super().__init__(str(path), shared)
        self._path, self._pace = path, pace

    def run(self) -> None:
        try:
            with av.open(f"file:{self._path}", options=self._options) as container:
                self._play(container)
        except Exception as error:
            self._put(self._undecodable(error), {})

    def _play(self, container: InputContainer) -> None:
        stream, first, position = self._video_of(container), None, 0.0
        stream.thread_type = "AUTO"
        began, began_at, period = time.monotonic(), time.time_ns(), 1 / (stream.guessed_rate or 25)
        frames = chain.from_iterable(map(self._decode, container.demux(stream)))
        for count, frame in enumerate(frames):
            seconds = float(count * period) if frame.pts is None else frame.time
            first = seconds if first is None else first
            position = max(seconds - first, position)
            if self._stopping.wait(max(began + position - time.monotonic(), 0) * self._pace):
                return
            stamp = began_at + round(position * 1e9)
            self._put(self._pixels(frame), {"time": stamp, "position": position})

    def _put(self, frame: Any, metadata: dict[str, Any]) -> None:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self.frames.put((frame, metadata), timeout=0.1)
                self._news.set()
                return


class Camera(Decoder):
    """Never waits for the pipeline. What it leaves out shows as a jump in `seq`."""

    def __init__(self, stream: str | None, url: str, timeout: float, shared: Shared) -> None:
        name = f"{stream} at {shown(url)}" if stream else shown(url)
        super().__init__(f"camera {name}", shared)
        self._url, self._timeout = url, timeout
        self._options = (_RTSP if url.startswith("rtsp") else {}) | self._options
        self._seq, self._delay, self._has_gap = 0, _FIRST_RETRY, False
        self._fault, self._told_at = "", 0.0

    def run(self) -> None:
        format = "v4l2" if self._url.startswith("/dev/") else None
        while not self._stopping.is_set():
            try:
                with (
                    av.open(self._url, "r", format, self._options, timeout=self._timeout) as link,
                    closing(self._packets(link)) as packets,
                ):
                    self._watch(packets)
            except Exception as error:
                self._complain(error)
            self._has_gap = self._seq > 0
            self._stopping.wait(self._delay)
            self._delay = min(2 * self._delay, _LAST_RETRY)

    def _watch(self, packets: Iterator[tuple[Any, int]]) -> None:
        is_behind = False
        for packet, arrival in packets:
            # After one that is left out, only a key frame can be decoded.
            is_behind = time.time_ns() - arrival > _STALE or (is_behind and not packet.is_keyframe)
            if is_behind:
                self._seq += 1
                continue
            for frame in self._decode(packet):
                self._deliver(frame, arrival)

    def _packets(self, link: InputContainer) -> Any:
        """Another thread reads them, or those that wait would age unseen in the socket."""
        stream, leaving = self._video_of(link), threading.Event()
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def read() -> None:
            try:
                for packet in link.demux():  # of any stream, so that sound can't keep it here
                    if leaving.is_set():
                        return
                    if packet.stream.index == stream.index and packet.size:
                        arrived.put((packet, time.time_ns()))
                arrived.put(Error("its stream has ended"))
            except Exception as error:
                arrived.put(error)

        (reader := threading.Thread(target=read, name="video", daemon=True)).start()
        try:
            while not self._stopping.is_set():
                if isinstance(item := arrived.get(timeout=self._timeout), Exception):
                    raise item
                yield item
        finally:
            leaving.set()
            reader.join()  # before the container is freed

    def _deliver(self, frame: av.VideoFrame, arrival: int) -> None:
        if self._fault:
            log.info("%s is back", self._title)
        self._put(self._pixels(frame), {"seq": self._seq, "time": arrival, "gap": self._has_gap})
        self._seq += 1
        self._fault, self._delay, self._has_gap = "", _FIRST_RETRY, False

    def _put(self, frame: Any, metadata: dict[str, Any]) -> None:
        if self.frames.full():
            with suppress(queue.Empty):
                self.frames.get_nowait()
        self.frames.put((frame, metadata))
        self._news.set()

    def _complain(self, error: Exception) -> None:
        is_silent = isinstance(error, queue.Empty | av.ExitError)
        fault = f"it sent no video for {self._timeout:g} s" if is_silent else _cause(error)
        is_news = fault != self._fault or time.monotonic() > self._told_at + _REMINDER
        if is_news and not self._stopping.is_set():
            log.warning("%s: %s; connecting anew", self._title, fault)
            self._fault, self._told_at = fault, time.monotonic()


def _cause(error: Exception) -> str:
    """PyAV's own text has the URL, with its password."""
    if isinstance(error, av.FFmpegError):
        return str(error.strerror)
    return str(error) if isinstance(error, Error) else type(error).__name__
