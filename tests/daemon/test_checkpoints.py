"""State that outlives an engine."""

import errno
import json
import zipfile
from pathlib import Path

import pytest

import streamgpu as sg
from tests.compatibility.checkpoints import CASES, SMOOTH, record, serve
from tests.compatibility.test_checkpoints import assert_same
from tests.daemon.rig import running, until

CHANGE = {"expr": "change = value - previous(value)"}
WINDOW = {"window": {"column": "value", "every": "1h", "compute": ["sum"]}}


@pytest.fixture
def state(tmp_path):
    return {"path": tmp_path / "kept" / "state", "every": "1h"}


@pytest.mark.parametrize("case", CASES)
async def test_a_run_that_goes_from_the_cpu_to_cuda_and_back_equals_an_uninterrupted_one(
    case, state
):
    (steps, make), rows = CASES[case], []
    for device, numbers in ("cpu", range(33)), ("cuda", range(33, 62)), ("cpu", range(62, 100)):
        rows += await serve(steps, numbers, make, device=device, state=state)
    assert_same(rows, await serve(steps, range(100), make))


async def test_open_windows_are_saved_and_not_flushed(state):
    async with running(steps=[WINDOW], state=state) as engine:
        await engine.process({"value": 1, "time": 1.7e9})
    assert [row async for row in engine.results()] == []
    async with running(steps=[WINDOW], state=state) as engine:
        await engine.process({"value": 2, "time": 1.7e9 + 1})
        [row] = await engine.process({"value": 4, "time": 1.7e9 + 3600})
    assert row["value_sum"] == 3


@pytest.mark.parametrize("memory", ["2GiB", "1MiB"])
async def test_it_is_saved_while_rows_come(memory, state, tmp_path):
    """In little memory there is no room for a copy."""
    steps = [{"rolling": {"column": "value", "rows": 5000, "min_count": 1, "compute": ["sum"]}}]
    config = {"steps": steps, "limits": {"memory": memory}}
    async with running(**config, state=state | {"every": "10ms"}) as engine:
        await engine.process([{"stream": name, "value": 5} for name in "abcd"])
        await until(lambda: state["path"].exists() and "rolling/" in manifest(state["path"]))
        (copy := tmp_path / "copy").write_bytes(state["path"].read_bytes())
    async with running(**config, state={"path": copy}) as engine:
        [row] = await engine.process({"stream": "d", "value": 1})
    assert (row["value_sum"], row["gap"]) == (6, True)  # as rows may have come after that copy


def manifest(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("manifest.json").decode()


async def test_only_a_changed_step_starts_afresh_and_its_checkpoint_is_kept(state, caplog):
    slower = {"ewma": SMOOTH["ewma"] | {"alpha": 0.5}}
    await serve([SMOOTH, CHANGE], [0, 4], state=state)
    before = state["path"].read_bytes()
    [row] = await serve([{"expr": "twice = 2 * value"}, CHANGE, slower], [8], state=state)
    assert (row["smooth"], row["change"]) == (94, 94 - 47)
    [line] = caplog.messages
    assert "ewma has changed or gone since the checkpoint" in line
    assert Path(line.rpartition(" ")[2]).read_bytes() == before


def from_the_future(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "manifest.json", json.dumps({"format": "streamgpu checkpoint", "version": 2})
        )


def flip(path):
    content = bytearray(path.read_bytes())
    content[content.rindex(b"\x93NUMPY") + 130] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "is damaged.*move it away"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_text("my notes"), "no checkpoint"),
        (flip, "is damaged.*CRC"),
        (from_the_future, "version 2.*upgrade"),
    ],
)
async def test_one_that_is_unusable_stops_the_start_and_stays_as_it_is(damage, said, state):
    await serve([SMOOTH], range(8), state=state)
    damage(state["path"])
    before = state["path"].read_bytes()
    with pytest.raises(sg.Error, match=said):
        await serve([SMOOTH], [], state=state)
    assert state["path"].read_bytes() == before
    state["path"].unlink()
    await serve([SMOOTH], [0], state=state)


async def test_a_full_disk_is_reported_and_costs_neither_rows_nor_the_last_checkpoint(
    state, monkeypatch, caplog
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    await serve([SMOOTH], [0], state=state)
    before = state["path"].read_bytes()
    monkeypatch.setattr("os.fsync", full)
    async with running(steps=[SMOOTH], state=state | {"every": "10ms"}) as engine:
        await until(lambda: engine.stats()["checkpoint"]["error"])
        assert (await engine.process(record(4)))[0]["smooth"] == pytest.approx(47 / 1.75)
        assert state["path"].read_bytes() == before
        monkeypatch.undo()
        await until(lambda: not engine.stats()["checkpoint"]["error"])
    assert "No space left on device; the last checkpoint stays as it is" in caplog.text
    assert sorted(path.name for path in state["path"].parent.iterdir()) == ["state", "state.lock"]


async def test_if_the_last_one_cannot_be_saved_the_windows_come_out(state):
    async with sg.Engine(sg.Pipeline(steps=[WINDOW], state=state), device="cpu") as engine:
        await engine.process({"value": 3})
        state["path"].with_name("state.next").symlink_to("/dev/full")
    with pytest.raises(sg.Error, match="No space left"):
        await engine.wait()
    assert [row["value_sum"] async for row in engine.results()] == [3]


async def test_two_pipelines_cannot_share_a_file(state):
    async with running(state=state):
        with pytest.raises(sg.Error, match="another pipeline keeps its state there"):
            await serve([], [], state=state)


async def test_more_streams_than_the_limit_are_kept_and_only_new_ones_rejected(state):
    await serve([CHANGE], range(4), state=state)
    async with running(steps=[CHANGE], state=state, limits={"streams": 3}) as engine:
        rows = await engine.process([*map(record, range(4, 8)), {"stream": "new", "value": 1}])
    assert [row["change"] for row in rows] == [47, 47, -54, 47]


async def test_a_crash_soon_after_a_clean_restart_leaves_a_gap(state):
    await serve([SMOOTH], [0], state=state)
    async with running(steps=[SMOOTH], state=state) as engine:
        await until(lambda: engine.stats()["checkpoint"]["saved"])
        assert not json.loads(manifest(state["path"]))["is_final"]


@pytest.mark.parametrize("change", ["reload", "restart"])
async def test_outputs_that_change_places_keep_their_own_state(change, state):
    hot, cold = [], []

    def on_hot(row):
        hot.append(row["value_sum"])

    def on_cold(row):
        cold.append(row["value_sum"])

    outputs = [
        {"python": on_hot, "steps": [{"filter": "value > 100"}, WINDOW]},
        {"python": on_cold, "steps": [{"filter": "value < 100"}, WINDOW]},
    ]
    async with running(outputs=outputs, state=state) as engine:
        await engine.process([{"value": value, "time": 1.7e9} for value in (1, 1000)])
        if change == "reload":
            await engine.reload(sg.Pipeline(outputs=outputs[::-1], state=state))
    async with running(outputs=outputs[::-1], state=state) as engine:
        await engine.process([{"value": value, "time": 1.7e9 + 3600} for value in (2, 2000)])
    assert (hot, cold) == ([1000], [1])
