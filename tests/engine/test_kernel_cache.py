"""Compiled kernels are kept on disk, and a cache that is unusable only costs time."""

import cv2
import numpy as np
import pytest

import streamgpu as sg
from streamgpu.backends.cuda import nvrtc
from tests.steps.running import noise


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "streamgpu/kernels"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Runs a fresh pipeline, checks its result, and gives how many kernels it compiled."""
    real, sources = nvrtc.compile_cubin, []

    def compile_cubin(source, arch):
        sources.append(source)
        return real(source, arch)

    def compiles(dtype="uint8"):
        sources.clear()
        frame = noise((5, 7, 3), dtype)
        with sg.Pipeline(steps=["gray"]).open(device="cuda") as run:
            [row] = run(frame)
        assert np.array_equal(row["data"], cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
        return len(sources)

    monkeypatch.setattr(nvrtc, "compile_cubin", compile_cubin)
    return compiles


def test_a_kernel_is_compiled_once_for_each_type(compiles, folder):
    assert [compiles(dtype) for dtype in ("uint8", "uint8", "uint16", "uint8")] == [1, 0, 1, 0]
    assert [file.suffix for file in folder.iterdir()] == [".cubin", ".cubin"]
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda good: good[:-1], lambda good: good[:-1] + bytes([good[-1] ^ 1])],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_file_is_replaced(compiles, folder, damage):
    compiles()
    [file] = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert (compiles(), compiles()) == (1, 0)


def test_a_folder_that_cannot_be_written_is_named(compiles, folder, caplog):
    folder.parent.touch()  # a file in the way stops even root, as permissions wouldn't
    assert (compiles(), compiles()) == (1, 1)
    assert f"can't keep compiled kernels in {folder}" in caplog.text
