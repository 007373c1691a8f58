"""What the daemon says holds a pipeline up, and how often it says so."""

import logging
from collections import Counter

import pytest
import zmq

from streamgpu.service.bottleneck import Watch
from streamgpu.service.stages import Sample, take_sample
from tests.daemon.rig import frame, recipe, repeating, running, until

SLOW = """
import time

def step(frames):
    time.sleep(0.2)
    return frames

def save(row):
    time.sleep(0.2)
"""
BUSY = {("busy",): 1, ("batch",): 1, ("batches",): 5, ("queue",): 5}
DROPS = {("dropped",): 9}


@pytest.mark.parametrize(
    ("culprit", "stage", "name", "advice"),
    [
        ("step", "batch", "", "the steps take too long; `resize`"),
        ("python", "send", "slow", "the output 'slow' is behind, as its function is slow"),
        ("peer", "send", "slow", "the output 'slow' is behind, as its peer is slow or away"),
    ],
)
async def test_the_log_and_the_stats_name_it(
    culprit, stage, name, advice, daemon, address, peer, tmp_path
):
    def found():
        return served.stats()["pipelines"]["test"]["bottleneck"]

    (tmp_path / "slow.py").write_text(SLOW)
    inputs = [{"socket": "pull", "bind": (at := address()), "overload": "drop_oldest"}]
    steps = [{"python": "slow.py:step"}] * (culprit == "step")
    outputs = [{"socket": "pub", "bind": address()}]
    outputs += [{"name": "slow", "python": "slow.py:save"}] * (culprit == "python")
    outputs += [{"name": "slow", "socket": "push", "bind": address()}] * (culprit == "peer")
    config = {"inputs": inputs, "steps": steps, "outputs": outputs, "batch": {"size": 1}}
    served, camera = await daemon(config).ready(), peer(zmq.PUSH, at)
    assert found() is None
    with repeating(lambda _: camera.send_multipart(recipe(frame(1))), 0.005):
        await until(lambda: f"WARNING test: bottleneck: {advice}" in served.log)
        assert (found()["stage"], found()["name"]) == (stage, name)
        assert found()["advice"] in served.log


@pytest.fixture
async def seconds(address):
    """Shows a watch one second for each dict of what the figures gain, and gives its finding."""
    outputs = [
        {"name": "lossy", "python": print, "overload": "drop_oldest"},
        {"name": "strict", "python": print},
    ]
    inputs = [{"name": "cameras", "socket": "pull", "bind": address()}]
    async with running(name="test", inputs=inputs, outputs=outputs) as engine:
        watch, first = Watch(engine._assembly), take_sample(engine._assembly)
        figures, passed = Counter(first.figures), []

        def seconds(*gains):
            for gain in gains:
                figures.update(gain)
                passed.append(gain)
                watch.look(Sample(first.time + len(passed), dict(figures), set()))
            return watch.found and watch.found[:2]

        yield seconds


def sending(name):
    return {("output", name, "seconds"): 1}


@pytest.mark.parametrize(
    ("gain", "found"),
    [
        ({}, None),
        (BUSY | {("queue",): 0}, None),
        (BUSY, ("batch", "")),
        ({("busy",): 1}, ("batch", "")),
        (BUSY | sending("lossy"), ("batch", "")),
        (BUSY | sending("lossy") | sending("strict"), ("send", "strict")),
        (sending("lossy"), ("send", "lossy")),
        ({("input", "cameras", "seconds"): 1}, ("receive", "cameras")),
        (DROPS, ("queue", "")),
    ],
)
async def test_the_stage_that_holds_up_the_others_is_blamed(seconds, gain, found):
    assert seconds(gain, gain) == found


async def test_one_look_neither_raises_nor_clears_it(seconds):
    assert seconds(DROPS, BUSY) is None
    assert seconds(BUSY) == seconds({}) == ("batch", "")
    assert seconds({}) is None


async def test_it_is_a_frequent_warning_only_while_rows_are_dropped(seconds, caplog):
    caplog.set_level(logging.INFO)
    caplog.clear()
    seconds(*[BUSY] * 30, *[BUSY | DROPS] * 25)
    assert [record.levelname for record in caplog.records] == ["INFO", *["WARNING"] * 3]
