"""`records.aliases`, for fields that an expression can't name."""

import json

import numpy as np
import pytest
import zmq

import streamgpu as sg
from streamgpu.engine.admitting.aliases import add_aliases
from streamgpu.model.batch import Batch, Column
from tests.cli.conftest import start  # noqa: F401
from tests.daemon.conftest import address, keep, peer  # noqa: F401
from tests.daemon.rig import Rows, running, until

ALIASES = {"id": "device.id", "at": "meta.time", "celsius": "probes.1.temp-c", "volts": "v.in"}
RECORDS = {"key": "id", "time": "at", "aliases": ALIASES}


def reading(device, second, celsius):
    probes = [{"temp-c": -1}, {"temp-c": celsius}]
    return {"device": {"id": device}, "meta": {"time": 1.7e9 + second}, "probes": probes}


def opened(*steps, records=RECORDS, device="cpu"):
    inputs = [{"socket": "pull", "bind": "ipc://unused", "records": records}]
    return sg.Pipeline(inputs=inputs, steps=steps).open(device=device)


async def test_keys_times_and_values_come_from_inside_messages(address, peer, device):  # noqa: F811
    inputs, rows = [{"socket": "pull", "bind": (at := address()), "records": RECORDS}], Rows()
    steps = [{"expr": "rise = celsius - previous(celsius)"}]
    async with running(inputs=inputs, steps=steps, outputs=[rows.output], device=device):
        sender = peer(zmq.PUSH, at)
        for second in range(40):
            sender.send_json(reading(f"oven-{second % 2}", second, second**2))
        await until(lambda: len(rows) == 40)
    assert rows.of("stream") == ["oven-0", "oven-1"] * 20
    assert rows.of("time") == [(1_700_000_000 + second) * 10**9 for second in range(40)]
    assert rows.of("rise") == [None, None, *(4 * second - 4 for second in range(2, 40))]
    assert rows[3]["probes"] == [{"temp-c": -1}, {"temp-c": 9}]


@pytest.mark.parametrize("probes", [None, 5, "ab", b"ab", [], [1, 2], {"0": 1}, [{}, {}], [0, "x"]])
def test_a_path_that_leads_nowhere_is_null_or_the_rows_own_field(probes):
    with opened({"expr": "twice = 2 * celsius"}) as run:
        rows = run([reading("a", 0, 3), {"probes": probes}, {"probes": probes, "celsius": 4}])
    assert [row["twice"] for row in rows] == [6, None, 8]


def test_a_whole_name_comes_before_a_path():
    volts = np.array([1.5, 2.5])
    with opened({"expr": "twice = 2 * volts"}, {"expr": "volts = volts + 1"}) as run:
        rows = run.columns({"v.in": volts, "v": [{"in": 9}] * 2})
    assert [(row["twice"], row["volts"], row["v.in"]) for row in rows] == [
        (3, 2.5, 1.5),
        (5, 3.5, 2.5),
    ]


def test_an_item_of_an_array_column():
    with opened({"expr": "twice = 2 * x"}, records={"aliases": {"x": "xyz.0"}}) as run:
        rows = run.columns({"xyz": np.arange(6.0).reshape(2, 3)})
    assert [row["twice"] for row in rows] == [0, 6]


def test_an_alias_owns_its_memory():
    ring = np.ones((2, 3, 2))
    batch = Batch(2, {"data": Column(ring)}, lent=["data"])
    add_aliases(batch, {"whole": "data", "line": "data.1"})
    ring[:] = 0
    assert [(row["whole"].sum(), row["line"].sum()) for row in batch.to_rows()] == [(6, 2)] * 2


def test_a_csv_files_headers(start, tmp_path):  # noqa: F811
    aliases = {"at": "Time (UTC)", "celsius": "Temp. °C"}
    config = {
        "inputs": [{"socket": "pull", "bind": "ipc://a", "records": {"time": "at"}}],
        "steps": [{"expr": "kelvin = celsius + 273"}],
    }
    config["inputs"][0]["records"]["aliases"] = aliases
    (tmp_path / "a.yaml").write_text(json.dumps(config))
    (tmp_path / "a.csv").write_text("Time (UTC),Temp. °C\n14/11/2023 22:13:20,20\n", "utf-8")
    row = json.loads(start("apply", tmp_path / "a.yaml", tmp_path / "a.csv").finish()[0])
    assert (row["time"], row["kelvin"]) == (1.7e9, 293)
