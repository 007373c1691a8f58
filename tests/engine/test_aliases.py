"""`records.aliases`, for fields that an expression can't name."""

import json

import numpy as np
import pytest
import zmq

import streamgpu as sg
from streamgpu.engine.admitting.aliases import Aliases
from streamgpu.model.batch import Batch, Column
from tests.cli.conftest import start  # noqa: F401
from tests.daemon.conftest import peer  # noqa: F401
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


def test_a_rows_alias_does_not_depend_on_its_neighbours():
    with opened({"expr": "twice = 2 * volts"}) as run:
        rows = run([{"v.in": 1}, {"v": {"in": 2}}, {"volts": 3}, {}])
    assert [row["twice"] for row in rows] == [2, 4, 6, None]


def test_an_alias_may_replace_the_map_that_it_is_in():
    records = [{"t": {"value": 1}}, {"t": {"value": None}}, {"t": {"unit": "C"}}, {"t": 4}]
    with opened({"expr": "twice = 2 * t"}, records={"aliases": {"t": "t.value"}}) as run:
        assert [row["twice"] for row in run(records)] == [2, None, None, 8]
        assert [run(record)[0]["twice"] for record in records] == [2, None, None, 8]


def test_items_of_an_array_column_are_plain_values():
    records = {"key": "id", "aliases": {"id": "xyz.0", "y": "xyz.1"}}
    with opened({"expr": "twice = 2 * y"}, records=records) as run:
        rows = run.columns({"xyz": np.arange(6).reshape(2, 3)})
    found = [(row["stream"], row["y"], row["twice"]) for row in rows]
    assert json.dumps(found) == "[[0, 1, 2.0], [3, 4, 8.0]]"


def test_a_table_is_as_a_list_of_maps():
    tables = np.array([[(1, 2), (3, 4)], [(5, 6), (7, 8)]], [("x", "i4"), ("y", "f4")])
    batch = Batch(2, {"boxes": Column(tables, length=np.array([2, 1]))})
    Aliases({"y": "boxes.1.y", "box": "boxes.0"}).add_to(batch)
    assert batch.columns["y"].cells() == [4, None]
    assert batch.columns["box"].cells() == [{"x": 1, "y": 2}, {"x": 5, "y": 6}]


def test_a_path_that_no_record_has_is_logged_once(caplog):
    records = {"key": "id", "aliases": {"id": "device.ID", "rare": "device.rare"}}
    with opened(records=records) as run:
        for number in range(300):
            run({"device": {"id": 7} | ({"rare": 1} if number == 50 else {})})
    assert caplog.messages == ["the alias 'id' is null, since no record has had 'device.ID'"]


def test_an_alias_owns_its_memory():
    ring = np.ones((2, 3, 2))
    batch = Batch(2, {"data": Column(ring)}, lent=["data"])
    Aliases({"whole": "data", "line": "data.1"}).add_to(batch)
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

    (tmp_path / "a.csv").write_text("Time (CET),Temp. °C\n14/11/2023 22:13:20,20\n", "utf-8")
    said = start("apply", tmp_path / "a.yaml", tmp_path / "a.csv").finish(1)[1]
    assert "has no field 'Time (UTC)'; did you mean 'Time (CET)'?" in said
