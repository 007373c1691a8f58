"""The threads that decode one camera or one file, with PyAV."""

import logging
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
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


class Decoder(threading.Thread):
    """Puts each frame, or why there is none, in `frames` with its metadata, and sets `news`."""

    def __init__(self, news: threading.Event, stopping: threading.Event) -> None:
        super().__init__(name="video", daemon=True)
        self.frames: queue.Queue[tuple[Any, dict[str, Any]]] = queue.Queue(_WAITING)
        self._news, self._stopping = news, stopping
        self._reformatter = VideoReformatter()  # a frame's own would set itself up each time

    def _pixels(self, frame: av.VideoFrame) -> Any:
        return self._reformatter.reformat(frame, format="bgr24").to_ndarray()


class Recording(Decoder):
    """Gives every frame, however slowly they are taken."""

    def __init__(self, path: Path, options: dict[str, str], pace: bool, *events: threading.Event):
        super().__init__(*events)
        self._path, self._options, self._pace = path, options, pace

    def run(self) -> None:
        try:
            with av.open(f"file:{self._path}", options=self._options) as container:
                self._play(container)
        except Exception as error:
            self._reject(error)

    def _play(self, container: InputContainer) -> None:
        stream, first, position = _video_of(container), None, 0.0
        stream.thread_type = "AUTO"
        began, began_at, period = time.monotonic(), time.time_ns(), 1 / (stream.guessed_rate or 25)
        for count, frame in enumerate(self._decoded(container.demux(stream))):
            seconds = float(count * period) if frame.pts is None else frame.time
            first = seconds if first is None else first
            position = max(seconds - first, position)
            if self._stopping.wait(max(began + position - time.monotonic(), 0) * self._pace):
                return
            stamp = began_at + round(position * 1e9)
            self._put(self._pixels(frame), {"time": stamp, "position": position})

    def _decoded(self, packets: Iterator[Any]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            try:
                yield from packet.decode()
            except av.InvalidDataError as error:
                self._reject(error)

    def _reject(self, error: Exception) -> None:
        self._put(Rejected("undecodable", f"{self._path}: {_cause(error)}"), {})

    def _put(self, frame: Any, metadata: dict[str, Any]) -> None:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self.frames.put((frame, metadata), timeout=0.1)
                self._news.set()
                return


class Camera(Decoder):
    """Never waits for the pipeline. What it leaves out shows as a jump in `seq`."""

    def __init__(
        self,
        stream: str | None,
        url: str,
        options: dict[str, str],
        timeout: float,
        *events: threading.Event,
    ) -> None:
        super().__init__(*events)
        self._url, self._timeout = url, timeout
        self._options = (_RTSP if url.startswith("rtsp") else {}) | options
        self._title = f"camera {stream} at {shown(url)}" if stream else f"camera {shown(url)}"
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
            try:
                for frame in packet.decode():
                    self._deliver(frame, arrival)
            except av.InvalidDataError as error:
                self._put(Rejected("undecodable", f"{self._title}: {_cause(error)}"), {})

    def _packets(self, link: InputContainer) -> Any:
        """Another thread reads them, or those that wait would age unseen in the socket."""
        stream, leaving = _video_of(link), threading.Event()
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


def _video_of(container: InputContainer) -> av.VideoStream:
    if not container.streams.video:
        raise Error("it has no video")
    return container.streams.video[0]


def _cause(error: Exception) -> str:
    """PyAV's own text has the URL, with its password."""
    if isinstance(error, av.FFmpegError):
        return str(error.strerror)
    return str(error) if isinstance(error, Error) else type(error).__name__
