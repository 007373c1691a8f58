"""The live page in Chromium. STREAMGPU_SCREENSHOTS names a folder for pictures of it."""

import asyncio
import json
import os
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher
from streamgpu.service.live import Live
from tests.daemon.rig import PATIENCE, Rows, frame, recipe, repeating, running, slow, until

HOSTILE = '<img src=x onerror="document.title=1">&"/..'
MOTION = ["gray", {"background": {"rate": 0.001, "into": "mask"}}, {"blobs": {"into": "objects"}}]


def moving(number):
    """Blue, and after the first with a white square in the top left quarter."""
    image = frame(0, (90, 160, 3))
    image[..., 0] = 200
    image[10:40, 20:60] = 255 if number else image[0, 0]
    return image


@pytest.fixture
async def page():
    playwright = pytest.importorskip("playwright.async_api")
    names = "chromium", "chromium-browser", "google-chrome"
    if not (browser := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    flags = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"
    async with playwright.async_playwright() as driver:
        chromium = await driver.chromium.launch(executable_path=browser, args=flags)
        credentials = {"username": "", "password": "open"}
        page = await chromium.new_page(
            viewport={"width": 1280, "height": 900}, http_credentials=credentials
        )
        page.set_default_timeout(2000 * PATIENCE)
        yield page
        await chromium.close()


async def test_the_page_shows_cameras_sensors_and_troubles(page, daemon, address, peer, keep):
    async def pixel(x, y):
        script = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
        return np.array(await camera.locator("canvas").evaluate(script, [x, y]))[:3]

    async def shows(x, y, color, slack=12):
        deadline = time.monotonic() + PATIENCE
        while np.abs(await pixel(x, y) - color).max() > slack:
            assert time.monotonic() < deadline, await pixel(x, y)
            await asyncio.sleep(0.05)

    frames_at, records_at, problems, requests = address(), address(), [], []
    cameras = {
        "name": "cameras",
        "inputs": [{"socket": "pull", "bind": frames_at}],
        "steps": MOTION,
    }
    sensors = {"name": "sensors", "inputs": [{"socket": "pull", "bind": records_at}]}
    sensors["inputs"].append({"socket": "sub", "connect": address(), "stale_after": "100ms"})
    configs = [
        each | {"outputs": [{"socket": "pub", "bind": address()}]} for each in (cameras, sensors)
    ]
    served = await daemon(*configs, env={"STREAMGPU_TOKEN": "open"}).ready()
    page.on("pageerror", problems.append)
    page.on("console", lambda said: said.type == "error" and problems.append(said.text))
    page.on("request", lambda request: requests.append(request.url))
    door, ovens = keep(Publisher(frames_at, source=HOSTILE, linger=0)), peer(zmq.PUSH, records_at)

    def send(number):
        door.send(moving(number))
        ovens.send_json({"stream": "oven-10", "value": 212.5, HOSTILE: number % 7})

    with repeating(send, 0.03):
        ovens_too = peer(zmq.PUSH, records_at)
        ovens_too.send_multipart([HOSTILE.encode(), json.dumps({"time": HOSTILE}).encode()])
        await page.goto(f"http://{served.http}/")
        camera, oven = (
            page.locator(".tile", has_text=name).first for name in ("objects: 1", "212.5")
        )
        await shows(500, 300, (0, 0, 200))
        await shows(80, 100, (61, 255, 158), 60)  # the box's left edge
        assert await camera.locator(".name").inner_text() == HOSTILE
        await camera.locator("select").select_option("mask (background)")
        await shows(500, 300, (0, 0, 0))
        await shows(160, 100, (255, 255, 255))
        assert await oven.locator("option").all_inner_texts() == ["value", HOSTILE]
        assert await oven.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
        assert await page.locator(".compute li").all_inner_texts() == [
            "gray",
            "background",
            "blobs",
        ]
        await page.locator(".stale", has_text="never heard").wait_for()
        assert HOSTILE in await page.locator(".recent").last.inner_text()
        assert await page.locator("#state").inner_text() == "running"
        if folder := os.environ.get("STREAMGPU_SCREENSHOTS"):
            await page.screenshot(path=Path(folder, "page.png"), full_page=True)
    assert (await page.title(), await page.locator("img").count(), problems) == ("streamgpu", 0, [])
    assert all(url.startswith(f"http://{served.http}/") for url in requests)
    served.stop()
    await page.locator("#state", has_text="unreachable").wait_for()


async def test_an_overloaded_page_gives_advice_and_doesnt_grow(page, daemon, address, peer):
    inputs = [{"socket": "pull", "bind": (at := address()), "overload": "drop_oldest"}]
    outputs = [{"name": "hub", "socket": "push", "bind": address()}]
    steps = [{"filter": "seq > 0"}]
    served = await daemon({"inputs": inputs, "steps": steps, "outputs": outputs}).ready()
    camera = peer(zmq.PUSH, at)
    with repeating(lambda _: camera.send_multipart(recipe(frame(1))), 0.02):
        await page.goto(f"http://{served.http}/")
        await page.locator(".advice", has_text="Bottleneck: the output 'hub' is").wait_for()
        await page.locator(".recent", has_text="max_age").wait_for()
    assert await page.locator(".recent tr").count() == 1
    assert await page.locator(".totals [data-key=filtered] dd").inner_text() == "1"
    script = """async () => {
        const [{ table }, made] = [await import("./page/dom.js"), document.createElement("table")];
        for (const text of "abc") table(made, [[text], [text]], "");
        return made.textContent;
    }"""
    assert await page.evaluate(script) == "cc"


async def test_looking_changes_no_result_and_leaves_nothing_behind(device, monkeypatch):
    monkeypatch.setattr("streamgpu.engine.watching.viewer._PERIOD", 0)
    async with running(device=device, steps=MOTION) as engine:
        live, viewer = Live(engine._assembly), engine._assembly.core.viewer
        await engine.process(moving(0), stream=7)
        [unseen] = await engine.process(moving(1), stream=7)
        assert not viewer.views
        while not live.look()["streams"]:
            [row] = await engine.process(moving(1), stream=7)
            assert list(row) == list(unseen) and (row["objects"] == unseen["objects"]).all()
        [stream] = (shown := live.look())["streams"]
        assert stream["boxes"] == {"objects (blobs)": 1}
        assert (shown["gpu"] is None) == (device == "cpu")
        gray = cv2.imdecode(np.frombuffer(live.picture(stream["key"], "data (gray)"), np.uint8), 0)
        expected = cv2.cvtColor(moving(1), cv2.COLOR_BGR2GRAY)[[25, 80], [40, 140]]
        assert gray[[100, 320], [160, 560]] == pytest.approx(expected, abs=2)
        viewer._until = 0
        viewer.close_if_unseen()
        await engine.process(moving(1), stream=7)
        assert not viewer.is_open and not viewer.views


async def test_of_many_sensors_a_bounded_few_are_shown_with_their_last_values(device):
    records = np.zeros(4000, [("stream", "i8"), ("value", "f8")])
    records["stream"], records["value"] = np.arange(4000) % 2000, np.arange(4000)
    steps = [{"expr": "twice = 2 * value"}, {"window": {"column": "twice", "every": "1h"}}]
    async with running(device=device, steps=steps) as engine:
        live = Live(engine._assembly)
        while not (streams := live.look()["streams"]):
            await engine.process(records, time=1.7e9)
    assert len(streams) == 64
    assert streams[5]["numbers"] == {"value": 2005, "twice (expr)": 4010}


@pytest.mark.parametrize("culprit", ["device", "outputs"])
async def test_the_slow_stage_is_marked(culprit):
    def is_marked():
        found = live.look()[culprit]
        return (found if culprit == "device" else found[0]).get("mark") == "bottleneck"

    steps = [slow(0.02)] if culprit == "device" else []
    outputs = [Rows().output if steps else {"python": lambda row: time.sleep(0.02)}]
    async with running(steps=steps, outputs=outputs) as engine:
        live = Live(engine._assembly)
        assert not is_marked()
        feeding = asyncio.gather(*(engine.submit(frame(1)) for _ in range(50)))
        await until(is_marked)
        await feeding
