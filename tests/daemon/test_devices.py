"""End to end, where the back end and its buffers matter."""

import time
from pathlib import Path

import cv2
import imagezmq
import numpy as np
import psutil
import pytest
import zmq

import streamgpu as sg
from streamgpu.client import Subscriber
from tests import standin
from tests.daemon.rig import PATIENCE, Rows, frame, from_recipe, recipe, running, step, until

MOTION = Path(__file__).parents[2] / "configs/motion.yaml"


async def test_the_motion_config_finds_what_moves_in_an_imagezmq_camera(
    device, address, monkeypatch, keep
):
    monkeypatch.setenv("MOTION_INPUT", hub := address())
    monkeypatch.setenv("MOTION_OUTPUT", results := address())
    still = frame(20, (64, 96, 3))
    async with sg.Engine(sg.Pipeline.load(MOTION), device=device) as engine:
        assert engine.device.startswith(device)
        subscriber, sender = keep(Subscriber(results)), keep(imagezmq.ImageSender(hub))
        sender.zmq_socket.rcvtimeo, sender.zmq_socket.linger = PATIENCE * 1000, 0
        while True:
            await engine.process(still, stream="hello")
            try:
                subscriber.receive(0.05)
                break
            except TimeoutError:
                continue
        for x in None, None, 8, 50:
            image = still.copy()
            if x:
                cv2.rectangle(image, (x, 16), (x + 29, 45), (220, 220, 220), cv2.FILLED)
            sender.send_image("door", image)
        rows = []
        while len(rows) < 4:
            rows += [row for row in [subscriber.receive(PATIENCE)] if row["stream"] == "door"]
    centres = [[(blob["cx"], blob["cy"]) for blob in row["objects"]] for row in rows]
    assert centres == [[], [], [(22.5, 30.5)], [(64.5, 30.5)]]


async def test_a_publisher_that_connects_at_ready_loses_nothing_to_the_first_compile(
    device, daemon, address, peer, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source, sink = address(), address()
    config = {
        "device": device,
        "inputs": [{"socket": "sub", "bind": source}],
        "steps": [{"expr": "data + 1"}],
        "outputs": [{"socket": "push", "bind": sink, "format": "numpy"}],
    }
    served = await daemon(config).ready()
    publisher, results = peer(zmq.XPUB, source), peer(zmq.PULL, sink)
    assert publisher.recv() == b"\x01"  # with no message, nor anything else, to prompt it
    for number in range(10):
        publisher.send_multipart(recipe(frame(number)))
    assert [from_recipe(results.recv_multipart())[1].max() for _ in range(10)] == [*range(1, 11)]
    served.stop()
    assert f"running on {device}" in served.log


@pytest.mark.parametrize("kind", ["pub", "push"])
async def test_large_frames_reach_a_slow_subscriber_intact(device, kind, address, peer):
    source, sink, shape = address(), address(), (512, 512)
    async with running(
        device=device,
        inputs=[{"socket": "pull", "bind": source}],
        steps=[{"expr": "data + 1"}],
        outputs=[{"socket": kind, "bind": sink, "format": "numpy"}],
    ) as engine:
        reader = peer(zmq.SUB if kind == "pub" else zmq.PULL, sink, rcvhwm=1, rcvbuf=1 << 16)
        while not reader.poll(20):
            await engine.process(np.zeros((1, 1), np.float32))
        sender = peer(zmq.PUSH, source)
        for number in range(50):
            sender.send_multipart(recipe(np.full(shape, number, np.float32), seq=number))
        # Each slot is reused many times over before the first frame is read.
        await until(lambda: engine.stats()["emitted"] >= 30)
        for number in range(50):
            while (image := from_recipe(reader.recv_multipart())[1]).shape != shape:
                pass
            assert image.min() == image.max() == number + 1
            time.sleep(0.002)


async def test_memory_levels_off_over_a_thousand_sizes(device, address, peer):
    steps = ["gray", {"gaussian": {"size": 3}}, "background"]
    at, used = address(), []
    inputs, outputs = [{"socket": "rep", "bind": at}], [{"socket": "reply", "format": "numpy"}]
    async with running(device=device, inputs=inputs, steps=steps, outputs=outputs) as engine:
        client = peer(zmq.REQ, at)
        for number in range(1000):
            shape = (8 + number % 32, 8 + number // 32, 3)
            client.send_multipart(recipe(frame(9, shape)))
            assert from_recipe(client.recv_multipart())[1].shape == shape[:2]
            if number in (399, 999):
                used.append(psutil.Process().memory_info().rss)
    assert engine.stats()["emitted"] == 1000
    assert used[1] - used[0] < 4 << 20


@pytest.mark.standin
async def test_gpu_memory_and_modules_level_off_over_many_sizes_and_are_given_back():
    def held():
        gpu = standin.device
        return np.array([gpu.device_bytes, gpu.pinned_bytes, gpu.live_modules])

    steps, before, used = ["gray", {"gaussian": {"size": 3}}, "background"], held(), []
    async with running(device="cuda", steps=steps) as engine:
        for number in range(400):
            await engine.process(frame(9, (27 - number % 20, 27 - number // 20, 3)))
            used.append(held())
    assert (np.max(used[100:], axis=0) <= np.max(used[:100], axis=0)).all()
    assert (held() <= before).all()


@pytest.mark.parametrize("view", [lambda f: f.transpose(0, 2, 1), lambda f: f[:, ::-1, ::-1]])
@pytest.mark.parametrize("format", ["numpy", "native"])
async def test_a_step_s_transposed_or_reversed_view_leaves_in_c_order(view, format, address, keep):
    at, image = address(), np.arange(16, dtype=np.uint16).reshape(4, 4)
    subscriber = keep(Subscriber(at, socket="pull"))
    outputs = [{"socket": "push", "bind": at, "format": format}]
    async with running(steps=[step(view)], outputs=outputs) as engine:
        await engine.process(image)
    np.testing.assert_array_equal(subscriber.receive(PATIENCE)["data"], view(image[None])[0])


@pytest.mark.parametrize("steps", [[], [{"expr": "data * 1"}]])
async def test_a_fortran_array_by_the_recipe_is_read_with_the_order_setting(steps, address, peer):
    at, rows, image = address(), Rows(), np.asfortranarray(np.arange(6.0).reshape(2, 3))
    inputs = [{"socket": "pull", "bind": at, "order": "F"}]
    async with running(inputs=inputs, steps=steps, outputs=[rows.output]):
        peer(zmq.PUSH, at).send_multipart(recipe(image))
        await rows.reach(1)
    np.testing.assert_array_equal(rows[0]["data"], image)
    assert rows[0]["data"].flags.c_contiguous
