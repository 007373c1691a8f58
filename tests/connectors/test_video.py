"""Video files, and cameras behind a real RTSP server."""

import asyncio
import io
import logging
import threading
import time

import cv2
import numpy as np
import pytest

import streamgpu as sg
from streamgpu.engine.config.ends import drops_oldest
from tests.connectors.rig import connector
from tests.connectors.servers import PASSWORD, Camera, add_h264, number_of, numbered
from tests.daemon.rig import PATIENCE, Rows, running, slow, until

av = pytest.importorskip("av")


def record(path, frames, rate=25):
    with av.open(path, "w") as container:
        stream = add_h264(container, numbered(0).shape, rate)
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered(number), "bgr24")))
        container.mux(stream.encode())
    return path


async def play(steps=(), output=None, **parameters):
    rows, inputs = Rows(), [connector("video", **parameters)]
    async with running(inputs=inputs, steps=steps, outputs=[output or rows.output]) as engine:
        await asyncio.wait_for(engine.wait(), 4 * PATIENCE)
    return rows, engine.stats()


def decoders():
    return {thread for thread in threading.enumerate() if thread.name == "video"}


async def test_files_give_every_frame_in_bgr_with_their_own_clock(tmp_path):
    files = {"a": record(tmp_path / "a:b.mp4", 60, rate=1), "b": record(tmp_path / "b.mkv", 7)}
    rows, stats = await play([slow(0.002)], url=files, pace=False)
    assert list(map(number_of, rows.of("data", "a"))) == list(range(60))
    assert list(map(number_of, rows.of("data", "b"))) == list(range(7))
    np.testing.assert_allclose(rows[0]["data"][48, 100], [200, 0, 0], atol=5)
    assert rows.of("position", "a") == list(range(60))
    assert set(np.diff(rows.of("time", "a"))) == {10**9}
    assert (stats["emitted"], any(rows.of("gap"))) == (67, False)


async def test_a_file_plays_no_faster_than_its_own_pace(tmp_path):
    early = []
    output = {"python": lambda row: early.append(row["time"] - time.time_ns())}
    await play(url=record(tmp_path / "a.mp4", 15), output=output)
    assert len(early) == 15 and max(early) < 10**7


async def test_a_real_recording_is_what_opencv_reads(data):
    path, found = data / "video/bottle-detection.mp4", []
    output = {"python": lambda row: found.append(row["data"] if row["seq"] == 400 else None)}
    await play(url=path, pace=False, output=output)
    capture = cv2.VideoCapture(str(path))
    for _ in range(401):
        capture.grab()
    assert len(found) == 1189
    assert np.abs(found[400].astype(int) - capture.retrieve()[1]).mean() < 2


async def test_a_file_that_is_no_video_costs_only_itself(tmp_path, caplog):
    (text := tmp_path / "a.mp4").write_text("not a video")
    rows, stats = await play(url={"a": text, "b": record(tmp_path / "b.mp4", 3)}, pace=False)
    assert (rows.of("stream"), stats["reasons"]) == (["b"] * 3, {"rejected": {"undecodable": 1}})
    assert "a.mp4: Invalid data found" in caplog.text


def test_only_cameras_drop_by_default(tmp_path):
    file, camera = record(tmp_path / "a.mp4", 1), "rtsp://127.0.0.1/a"
    drops = [
        drops_oldest(sg.Input(**connector("video", url=url)))
        for url in (file, camera, "/dev/video0")
    ]
    assert drops == [False, True, True]


async def test_a_webcam_that_is_not_plugged_in_is_waited_for(caplog):
    async with running(inputs=[connector("video", url="/dev/video-none")]):
        await until(lambda: "camera /dev/video-none: No such file or directory" in caplog.text)


async def test_cameras_outlast_their_server_and_a_drain_closes_them(rtsp, keep, caplog):
    caplog.set_level(logging.INFO)
    before, rows, urls = decoders(), Rows(), {name: rtsp.url(name) for name in ("door", "yard")}
    keep(Camera(rtsp, "door"))
    keep(Camera(rtsp, "yard", lambda number: numbered(number + 30000)))
    async with running(inputs=[connector("video", url=urls)], outputs=[rows.output]) as engine:
        await until(lambda: all(len(rows.of("seq", name)) > 10 for name in urls))
        rtsp.kill()
        await until(lambda: caplog.text.count("Connection refused") >= 2)
        gone = len(rows)
        rtsp.start()
        await until(lambda: {row["stream"] for row in rows[gone:] if row["gap"]} == {*urls})
    for name, first in ("door", 0), ("yard", 30000):
        numbers = np.array([number_of(frame) - first for frame in rows.of("data", name)])
        assert 0 <= numbers[0] < numbers[-1] < 10000 and (np.diff(numbers) > 0).all()
    assert f"camera door at rtsp://127.0.0.1:{rtsp.port} is back" in caplog.text
    assert PASSWORD not in caplog.text + str(engine.stats())
    await until(lambda: decoders() <= before)


async def test_a_silent_camera_or_a_wrong_password_stops_no_other(rtsp, keep, caplog):
    door, rows = keep(Camera(rtsp, "door")), Rows()
    keep(Camera(rtsp, "yard"))
    urls = {"door": rtsp.url("door"), "yard": rtsp.url("yard"), "shed": rtsp.url("yard", "wrong-1")}
    async with running(inputs=[connector("video", url=urls, timeout=3)], outputs=[rows.output]):
        await until(lambda: rows.of("seq", "door") and rows.of("seq", "yard"))
        door.is_silent = True
        await until(lambda: "it sent no video for 3 s" in caplog.text)
        rows.clear()
        await until(lambda: len(rows.of("seq", "yard")) > 5)
        door.is_silent = False
        await until(lambda: rows.of("seq", "door"))
        await until(lambda: "401 Unauthorized" in caplog.text)
    assert "wrong-1" not in caplog.text


@pytest.mark.parametrize("bottleneck", ["pipeline", "decoder"])
async def test_frames_stay_fresh_behind_what_is_too_slow(rtsp, keep, monkeypatch, bottleneck):
    """It takes 5 of 25 frames a second. If the others waited, none would be left out."""
    from streamgpu.connectors.decoding import Decoder

    pixels, rows = Decoder._pixels, Rows()
    if bottleneck == "decoder":
        monkeypatch.setattr(Decoder, "_pixels", lambda *given: time.sleep(0.2) or pixels(*given))
    keep(Camera(rtsp, "door"))
    config = {"inputs": [connector("video", url=rtsp.url("door"))], "batch": {"size": 1}}
    steps = [slow(0.2)] if bottleneck == "pipeline" else []
    async with running(**config, steps=steps, outputs=[rows.output]) as engine:
        await rows.reach(1)
        await rows.reach(15)
    numbers, stats = list(map(number_of, rows.of("data"))), engine.stats()
    left_out = numbers[-1] - numbers[0] + 1 - len(numbers)
    assert 10 < left_out <= stats["dropped"] + stats["missed"]


async def test_a_reload_keeps_a_camera_until_its_url_changes(rtsp, keep, daemon, tmp_path):
    def config(name, steps):
        cameras = connector("video", url={name: rtsp.url(name)})
        files = connector("jsonl", folder="rows", keep="1MiB")
        return {"inputs": [cameras], "steps": steps, "outputs": [files]}

    def has_written(text):
        return any(text in path.read_text() for path in tmp_path.glob("rows/*"))

    for name in "door", "yard":
        keep(Camera(rtsp, name))
    running = await daemon(config("door", ["gray", "stats"]), flags=["--watch"]).ready()
    await until(lambda: has_written("door"))
    running.rewrite(config("door", ["gray", {"expr": "top = max(data)"}]))
    await until(lambda: has_written("top"))
    assert rtsp.log.read_text().count("is reading from path") == 1
    running.rewrite(config("yard", ["gray", "stats"]))
    await until(lambda: has_written("yard") and "torn down" in rtsp.log.read_text())
    pages = [running.get(route)[1] for route in ("/stats", "/metrics", "/")]
    running.stop()
    assert PASSWORD not in running.log + "".join(pages)
    [file] = tmp_path.glob("rows/*")
    assert len(file.read_text().splitlines()) == running.totals("test: output0")["emitted"]


def encoded(codec, side):
    """Three frames, in a stream that another can follow."""
    file, format = io.BytesIO(), {"libx264": "h264"}.get(codec, codec)
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 1, width=side, height=side)
        stream.pix_fmt = "yuvj420p"
        frame = av.VideoFrame.from_ndarray(np.zeros((side, side), np.uint8), "gray")
        for each in frame, frame, frame, None:
            container.mux(stream.encode(each))
    return file.getvalue()


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
async def test_a_frame_of_too_many_pixels_is_never_decoded(tmp_path, monkeypatch, caplog, codec):
    from streamgpu.connectors.decoding import Decoder

    pixels, decoded = Decoder._pixels, set()
    monkeypatch.setattr(Decoder, "_pixels", lambda me, f: decoded.add(f.width) or pixels(me, f))
    file = tmp_path / f"a.{codec.replace('libx', 'h')}"
    file.write_bytes(b"".join(encoded(codec, side) for side in (70, 1000, 72, 70)))
    rows, stats = await play(url=file, pace=False, pixels=70 * 70)
    assert [frame.shape for frame in rows.of("data")] == [(70, 70, 3)] * 6
    assert decoded == {70, 72} and stats["rejected"] == 6
    assert "too many pixels; raise the parameter `pixels` (now 4900)" in caplog.text


async def test_a_camera_of_too_many_pixels_is_named(rtsp, keep, caplog):
    keep(Camera(rtsp, "door", lambda _: np.zeros((480, 640, 3), np.uint8)))
    async with running(inputs=[connector("video", url=rtsp.url("door"), pixels=1000)]) as engine:
        await until(lambda: engine.stats()["rejected"] > 5)
    assert f"camera rtsp://127.0.0.1:{rtsp.port}: a frame has too many pixels" in caplog.text
    assert engine.stats()["emitted"] == 0
