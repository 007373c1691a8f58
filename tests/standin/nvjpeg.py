"""nvJPEG's C functions, as ctypes calls them. OpenCV does the work, on the pretend GPU's memory."""

import ctypes
import itertools

import cv2
import numpy as np

from streamgpu.backends.cuda.nvjpeg import BGR, CSS_420, CSS_GRAY, HARDWARE_BACKEND, RGB, Status, Y

from .device import device
from .driver import _check, _device_bytes, _enqueue, streams

_numbers = itertools.count(1)


def _create(handle):
    _check("nvjpegCreate")
    handle.contents.value = next(_numbers)
    device.jpeg_handles[handle.contents.value] = {}


def _destroy(handle):
    del device.jpeg_handles[handle.value]


def _fields(handle):
    return device.jpeg_handles[handle.value]


def _pixels(start, size):
    return cv2.imdecode(np.frombuffer(ctypes.string_at(start, size), "u1"), cv2.IMREAD_UNCHANGED)


def _plane(image, height, line):
    assert image.pitch[0] == line
    return _device_bytes("nvjpeg", image.channel[0], height * line)


def nvjpegCreateEx(backend, device_allocator, pinned_allocator, flags, handle):
    if backend == HARDWARE_BACKEND and not device.has_jpeg_engines:
        return Status.ARCH_MISMATCH
    return _create(handle)


def nvjpegJpegStateCreate(handle, made, stream=None):
    _create(made)


nvjpegEncoderStateCreate = nvjpegEncoderParamsCreate = nvjpegJpegStateCreate
nvjpegDestroy = nvjpegJpegStateDestroy = _destroy
nvjpegEncoderStateDestroy = nvjpegEncoderParamsDestroy = _destroy


def nvjpegGetImageInfo(handle, start, size, channels, sampling, widths, heights):
    file = ctypes.string_at(start.value, size.value)
    fields = file[file.index(b"\xff\xc0") + 5 :]
    heights[0], widths[0] = int.from_bytes(fields[:2]), int.from_bytes(fields[2:4])
    channels.contents.value = fields[4]
    sampling.contents.value = CSS_GRAY if fields[4] == 1 else CSS_420


def nvjpegDecodeBatchedInitialize(handle, state, count, threads, format):
    _fields(state)["batch"] = count, format


def nvjpegDecodeBatched(handle, state, starts, sizes, images, stream):
    count, format = _fields(state).pop("batch")  # so that a failed batch needs initialising again
    assert count == len(starts) == len(sizes) == len(images)
    for start, size, image in zip(starts, sizes, images, strict=True):
        if (pixels := _pixels(start, size)) is None:
            return Status.BAD_JPEG
        assert format == (Y if pixels.ndim == 2 else BGR)
        target = _plane(image, len(pixels), pixels[0].size)
        _enqueue(streams[stream.value], lambda to=target, of=pixels: np.copyto(to, of.ravel()))
    _fields(state)["batch"] = count, format
    device.jpeg_batches.append(count)
    return None


def nvjpegEncoderParamsSetQuality(settings, quality, stream):
    _fields(settings)["quality"] = quality


def nvjpegEncoderParamsSetSamplingFactors(settings, sampling, stream):
    _fields(settings)["channels"] = 1 if sampling == CSS_GRAY else 3


def nvjpegEncodeImage(handle, state, settings, images, format, width, height, stream):
    channels, quality = _fields(settings)["channels"], _fields(settings)["quality"]
    pixels = _plane(images[0], height, width * channels).reshape(height, width, channels)
    pixels = pixels[..., ::-1] if format == RGB else pixels
    _fields(state)["file"] = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    device.jpeg_encodes += 1


nvjpegEncodeYUV = nvjpegEncodeImage


def nvjpegEncodeRetrieveBitstream(handle, state, start, size, stream):
    file = _fields(state)["file"]
    if start:
        assert size.contents.value >= file.size
        ctypes.memmove(start, file.ctypes.data, file.size)
    size.contents.value = file.size
