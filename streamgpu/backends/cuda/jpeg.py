"""Decodes and encodes JPEG files on the GPU, so that only compressed bytes cross PCIe."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_int, c_size_t, c_void_p, pointer
from functools import cached_property, partial

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.crew import Crew
from streamgpu.backends.cuda import nvjpeg
from streamgpu.backends.cuda.device import Device
from streamgpu.backends.cuda.nvjpeg import Image, NvjpegError, call, create
from streamgpu.model.image_file import ImageFile, Placed
from streamgpu.model.schema import Tensor

log = logging.getLogger("streamgpu")

_MOST_THREADS = 8  # for a GPU without JPEG engines, where the CPU undoes the Huffman code


class _Coder:
    """nvJPEG's working memory and a CUDA stream, for one thread at a time."""

    def __init__(self, handle: c_void_p, device: Device) -> None:
        self._handle, self._stream = handle, device.new_stream()
        self._raw_stream = c_void_p(self._stream.handle)
        flags = driver.event_flags
        self._done = driver.Event(flags.BLOCKING_SYNC | flags.DISABLE_TIMING)
        self._decoder = create("JpegStateCreate", handle)
        self._ready_for: tuple[int, int] | None = None

    @cached_property
    def _encoder(self) -> tuple[c_void_p, c_void_p]:
        after = (self._raw_stream,)
        state = create("EncoderStateCreate", self._handle, after=after)
        return state, create("EncoderParamsCreate", self._handle, after=after)

    def decode(self, placed: Sequence[Placed]) -> None:
        """Files of one shape."""
        count, shape = len(placed), placed[0][0].shape
        batch, self._ready_for, ready_for = (count, _format(shape)), None, self._ready_for
        if batch != ready_for:  # which a failure needs too
            call("DecodeBatchedInitialize", self._handle, self._decoder, count, 1, batch[1])
        starts = (c_void_p * count)(*[file.address for file, _ in placed])
        sizes = (c_size_t * count)(*[file.nbytes for file, _ in placed])
        images = _images([address for _, address in placed], shape)
        try:
            call(
                "DecodeBatched",
                self._handle,
                self._decoder,
                starts,
                sizes,
                images,
                self._raw_stream,
            )
        finally:
            self._done.record(self._stream).synchronize()
        self._ready_for = batch

    def encode(self, address: int, type: Tensor, quality: int) -> bytes:
        (state, settings), stream = self._encoder, self._raw_stream
        height, width, channels = type.extent
        sampling = nvjpeg.CSS_GRAY if channels == 1 else nvjpeg.CSS_420
        call("EncoderParamsSetQuality", settings, quality, stream, is_quick=True)
        call("EncoderParamsSetSamplingFactors", settings, sampling, stream, is_quick=True)
        name, layout = "EncodeImage", nvjpeg.BGR if type.color == "bgr" else nvjpeg.RGB
        if channels == 1:
            name, layout = "EncodeYUV", sampling
        image = _images([address], type.extent)
        call(name, self._handle, state, settings, image, layout, width, height, stream)
        size = c_size_t()
        call("EncodeRetrieveBitstream", self._handle, state, None, pointer(size), stream)
        self._stream.synchronize()
        file = np.empty(size.value, np.uint8)
        start = c_void_p(file.ctypes.data)
        call("EncodeRetrieveBitstream", self._handle, state, start, pointer(size), stream)
        self._stream.synchronize()
        return file[: size.value].tobytes()

    def close(self) -> None:
        call("JpegStateDestroy", self._decoder)
        if "_encoder" in vars(self):
            call("EncoderStateDestroy", self._encoder[0])
            call("EncoderParamsDestroy", self._encoder[1])


class _Inspector:
    """For one batch's files, as making ctypes values takes longer than the call does."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle, self._start, self._size = handle, c_void_p(), c_size_t()
        self._channels, self._sampling = c_int(), c_int()
        self._widths, self._heights = (c_int * 4)(), (c_int * 4)()
        self._found = pointer(self._channels), pointer(self._sampling), self._widths, self._heights

    def takes(self, file: ImageFile) -> bool:
        """nvJPEG writes as much as it believes the image to hold, so it must agree on the size."""
        if not file.is_plain:
            return False
        self._start.value, self._size.value = file.address, file.nbytes
        try:
            call("GetImageInfo", self._handle, self._start, self._size, *self._found, is_quick=True)
        except NvjpegError:
            return False
        size, channels = (self._heights[0], self._widths[0]), self._channels.value
        if channels == 1:
            return file.shape == size
        return 0 <= self._sampling.value <= nvjpeg.CSS_440 and file.shape == (*size, channels)


class JpegCodec:
    """Any thread may use it, once it is open. Its methods return when the GPU has finished."""

    def __init__(self, device: Device, crew: Crew) -> None:
        self._device, self._crew = device, crew
        self._opening = threading.Lock()
        self._is_open = self._has_engines = False
        self._handle: c_void_p | None = None
        self._idle: list[_Coder] = []

    def open(self) -> None:
        """Takes a while, and so waits until a plan needs it."""
        with self._opening, self._device.current():
            if self._is_open:
                return
            self._is_open = True
            options = None, None, nvjpeg.SMOOTH_CHROMA
            try:
                with suppress(NvjpegError):
                    self._handle = create("CreateEx", nvjpeg.HARDWARE_BACKEND, *options)
                self._has_engines = self._handle is not None
                if not self._handle:
                    self._handle = create("CreateEx", nvjpeg.DEFAULT_BACKEND, *options)
            except (NvjpegError, OSError, RuntimeError) as error:
                cause = str(error).splitlines()[0]
                log.warning("JPEG is left to the CPU; `pip install nvidia-nvjpeg` (%s)", cause)

    def decode(self, placed: Sequence[Placed]) -> list[Placed]:
        """Gives back those that it can't decode. Which these are doesn't depend on the batch."""
        taken: list[Placed] = []
        left: list[Placed] = []
        inspector = self._handle and _Inspector(self._handle)
        for entry in placed:
            (taken if inspector and inspector.takes(entry[0]) else left).append(entry)
        if taken:
            shares = 1 if self._has_engines else min(len(taken), self._crew.size, _MOST_THREADS)
            self._crew.run([partial(self._decode, taken[i::shares], left) for i in range(shares)])
        return left

    def encode(self, address: int, type: Tensor, quality: int) -> bytes | None:
        """None if it can't."""
        if self._handle:
            with suppress(NvjpegError), self._coder() as coder:
                return coder.encode(address, type, quality)
        return None

    def close(self) -> None:
        """Call it with the device current."""
        with suppress(NvjpegError):
            while self._idle:
                self._idle.pop().close()
            if self._handle:
                call("Destroy", self._handle)
        self._handle = None

    def _decode(self, placed: Sequence[Placed], left: list[Placed]) -> None:
        try:
            with self._coder() as coder:
                coder.decode(placed)
        except NvjpegError:
            if len(placed) == 1:
                left += placed
                return
            for half in placed[: len(placed) // 2], placed[len(placed) // 2 :]:
                self._decode(half, left)

    @contextmanager
    def _coder(self) -> Iterator[_Coder]:
        assert self._handle
        with self._device.current():
            try:
                coder = self._idle.pop()
            except IndexError:
                coder = _Coder(self._handle, self._device)
            try:
                yield coder
            finally:
                self._idle.append(coder)


def _format(shape: tuple[int, ...]) -> int:
    return nvjpeg.Y if len(shape) == 2 else nvjpeg.BGR


def _images(addresses: Sequence[int], shape: tuple[int, ...]) -> object:
    """An array of `Image`, each with one interleaved plane."""
    fields = np.zeros((len(addresses), 2, 4), np.uint64)
    fields[:, 0, 0], fields[:, 1, 0] = addresses, math.prod(shape[1:])
    return (Image * len(addresses)).from_buffer(fields.data)
