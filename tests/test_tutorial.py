"""Follows the tutorial: its files are saved and its commands run, with only the ports changed."""

import base64
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from urllib.request import urlopen

import cv2
import numpy as np
import pytest
import yaml

import streamgpu as sg
from tests.connectors.test_webhook import server  # noqa: F401
from tests.daemon.rig import PATIENCE, until
from tests.test_docs import DOCS, ROOT, read

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
PORT = re.compile(r"127\.0\.0\.1:\d+")


class Reader:
    def __init__(self, text, folder):
        self.text, self.folder, self.started = text, folder, []
        for _, block in BLOCK.findall(text):
            if name := FILE_NAME.match(block):
                (folder / name[1]).write_text(block)

    def section(self, heading):
        return self.text.split(f"\n## {heading}\n")[1].split("\n## ")[0]

    def blocks(self, heading, language):
        """Those that aren't files."""
        found = BLOCK.findall(self.section(heading))
        return [text for kind, text in found if kind == language and not FILE_NAME.match(text)]

    def commands(self, heading):
        return "".join(self.blocks(heading, "sh")).splitlines()

    def start(self, line):
        program, *arguments = shlex.split(line)
        module = {"python": [], "streamgpu": ["-m", "streamgpu"]}[program]
        log = self.folder / f"{len(self.started)}.log"
        with log.open("w") as errors:
            process = subprocess.Popen(
                [sys.executable, *module, *arguments],
                cwd=self.folder,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        process.log = log.read_text
        self.started.append(process)
        return process

    def run(self, line):
        out, _ = (process := self.start(line)).communicate(timeout=100)
        assert process.returncode == 0, process.log()
        return out

    async def serve(self, line):
        daemon = self.start(line)
        await until(lambda: "INFO ready" in daemon.log())
        return daemon

    def edit(self, name, change):
        config = yaml.safe_load((path := self.folder / name).read_text())
        path.write_text(yaml.safe_dump(change(config)))

    def stats(self, pipeline):
        [url] = re.findall(r"<(\S+/stats)>", self.text)
        return json.loads(get(url))["pipelines"][pipeline]


def get(url):
    with urlopen(url, timeout=PATIENCE) as answer:
        return answer.read().decode()


@pytest.fixture
def reader(tmp_path, address, server):  # noqa: F811
    text = read(DOCS / "tutorial.md")
    ports = {port: address().removeprefix("tcp://") for port in PORT.findall(text)}
    ports["127.0.0.1:8000"] = f"127.0.0.1:{server.server_port}"
    yield (reader := Reader(PORT.sub(lambda port: ports[port[0]], text), tmp_path))
    for process in reader.started:
        with process:
            process.kill()
        print(process.log())


def test_every_section_with_commands_has_a_test(reader):
    with_commands = filter(reader.commands, re.findall(r"^## (.*)", reader.text, re.MULTILINE))
    assert list(with_commands) == ["Install", "Motion alerts", "Sensors", "Overload"]


def test_install(reader):
    """pip would need the network. tests/cli/test_packaging.py builds the wheel and uses it."""
    _, _, doctor = reader.commands("Install")
    assert re.search(r"^ok +CPU", reader.run(doctor), re.MULTILINE)


async def test_motion_alerts_and_the_live_page(reader, server):  # noqa: F811
    check, explain, run, door, yard, tap = reader.commands("Motion alerts")
    assert "hub.yaml: ok" in reader.run(check)
    assert re.search(r"draw +data +uint8\[360, 640, 3\]", reader.run(explain))
    hub, cameras = await reader.serve(run), [reader.start(door), reader.start(yard)]
    [shown] = map(json.loads, reader.blocks("Motion alerts", "json"))
    alerts = [json.loads(line) for line in reader.run(tap).splitlines()]
    assert len(alerts) == 4
    for alert in alerts:
        assert alert.keys() == shown.keys() and alert["stream"] in ("door", "yard")
        assert all(box.keys() == shown["objects"][0].keys() for box in alert["objects"])
        # Where the camera drew its box, give or take the blur.
        assert abs(alert["objects"][-1]["y"] - 150) <= 2

    [more] = map(yaml.safe_load, reader.blocks("Motion alerts", "yaml"))
    reader.edit("hub.yaml", lambda old: old | {"outputs": old["outputs"] + more["outputs"]})
    await until(lambda: {row["stream"] for *_, row in server.posts} == {"door", "yard"})

    page, _, metrics = re.findall(r"<(http\S+)>", reader.section("The live page"))
    assert "<title>streamgpu" in get(page) and "streamgpu_rows_total" in get(metrics)
    await until(lambda: '"mask (background)"' in get(f"{page}/page/live.json"))
    stats = reader.stats("hub")
    assert stats["filtered"] > stats["emitted"] > 0 == stats["dropped"] + stats["rejected"]

    for camera in cameras:
        camera.kill()
    hub.send_signal(signal.SIGINT)
    assert hub.wait(PATIENCE) == 0 and "WARNING" not in hub.log()
    for *_, row in server.posts:
        [file] = reader.folder.glob(f"snapshots/*/{row['stream']}.*.{row['seq']}.jpg")
        assert file.read_bytes() == base64.b64decode(row["snapshot"])
    [first] = reader.folder.glob(f"snapshots/*/{shown['stream']}.*.{shown['seq']}.jpg")
    picture, [box] = cv2.imread(str(first)), shown["objects"]
    np.testing.assert_allclose(picture[180, 40], (0, 0, 255), atol=8)
    blue, green, red = picture[box["y"], 40].tolist()
    assert green > max(blue, red) + 50


def test_the_alert_that_is_shown_is_the_first(reader):
    [shown] = map(json.loads, reader.blocks("Motion alerts", "json"))
    frames = np.full((shown["seq"] + 1, 360, 640, 3), 200, np.uint8)
    frames[-1, 150:210, :80] = 0, 0, 255
    with sg.Pipeline.load(reader.folder / "hub.yaml").open(device="cpu", send=["objects"]) as run:
        [row] = [row for frame in frames for row in run(frame)]
    [box], [expected] = row["objects"], shown["objects"]
    assert {key: round(float(box[key]), 2) for key in box.dtype.names} == expected


async def test_sensors(reader):
    run, ovens, tap = reader.commands("Sensors")
    await reader.serve(run)
    reader.run(ovens)
    rows = [json.loads(line) for line in reader.run(tap).splitlines()]
    assert [(row["stream"], row["alert"]) for row in rows] == [("middle", True), ("middle", False)]
    # The mean is over 250 from the 105th second, for 30 more, and until the 204th.
    assert round(rows[1]["time"] - rows[0]["time"]) == 204 - 135


async def test_overload(reader):
    async def reaches(rows):
        await until(lambda: reader.stats("archive")["outputs"]["archive"]["emitted"] >= rows)

    run, door, yard, _ = reader.commands("Overload")
    daemon = await reader.serve(run)
    reader.start(door), reader.start(yard)
    [lines] = reader.blocks("Overload", "text")
    for line in lines.splitlines():
        await until(lambda: line.removesuffix("...") in daemon.log())  # noqa: B023
    [remedy] = map(yaml.safe_load, reader.blocks("Overload", "yaml"))
    reader.edit("archive.yaml", lambda old: old | remedy)
    await until(lambda: reader.stats("archive")["reloads"])
    for _ in range(20):  # for as long as its backlog takes
        if not (stats := reader.stats("archive"))["bottleneck"]:
            break
        await reaches(stats["outputs"]["archive"]["emitted"] + 10)
    before = reader.stats("archive")
    assert not before["bottleneck"]
    await reaches(before["outputs"]["archive"]["emitted"] + 4)
    assert reader.stats("archive")["dropped"] == before["dropped"] > 0


def test_bench(reader):
    *_, bench = reader.commands("Overload")
    assert re.search(r"^flat out +[\d,.]+ rows/s", reader.run(bench), re.MULTILINE)
    assert not (reader.folder / "snapshots").exists()
