"""`parameters` for Python inputs and outputs, and outputs that open and close."""

import asyncio
import sqlite3
import sys
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import timedelta

import pytest

import streamgpu as sg
from tests.daemon.rig import PATIENCE, Gate, Rows, frame, running, until
from tests.test_docs import DOCS, write_configs

ENDS = """
from datetime import timedelta
from pathlib import Path
from pydantic import ByteSize, SecretStr

def read(files: list[Path], every: timedelta | None = None, size: ByteSize = 0, plain=None):
    yield {}

def post(row, port: int, password: SecretStr | None = None):
    pass
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "ends.py").write_text(ENDS)

    def load(text):
        (tmp_path / "a.yaml").write_text(text)
        return sg.Pipeline.load(tmp_path / "a.yaml")

    return load


def test_parameters_get_their_annotated_types(load, tmp_path):
    pipeline = load("""
inputs:
  - python: ends.py:read
    parameters: {files: [a, /b], every: 2m, size: 1KiB, plain: {a: 1}}
outputs:
  - python: ends.py:post
    parameters: {port: "${NO_PORT:-80}", password: 123456}
""")
    files, every = [tmp_path / "a", tmp_path / "/b"], timedelta(minutes=2)
    expected = {"files": files, "every": every, "size": 1024, "plain": {"a": 1}}
    assert pipeline.inputs[0].parameters == expected
    given = pipeline.outputs[0].parameters
    assert (given["port"], given["password"].get_secret_value()) == (80, "123456")
    assert "123456" not in repr(pipeline)


def test_each_mistake_has_its_line_and_quotes_no_value(load, tmp_path):
    with pytest.raises(sg.ConfigError) as raised:
        load("""inputs:
  - python: ends.py:read
    parameters:
      every: soon
      sise: 3
  - {socket: pull, bind: ipc://a, parameters: {a: 1}}
outputs:
  - python: ends.py:post
    parameters:
      port: hunter2
  - python: ends.py:post
  - python: ends.py:read
    parameters: {files: [[a]]}
""")
    lines = str(raised.value).replace(f"{tmp_path}/a.yaml:", "").splitlines()
    assert lines[:6] == [
        "3: inputs: parameters: needs `files`",
        "4: inputs: parameters: every: must be written like 5ms, 10s or 1h, got 'soon'",
        "5: inputs: parameters: sise: ends.py:read has no such parameter; did you mean 'size'?",
        "6: inputs: `parameters` are for `python`",
        "10: outputs: parameters: port: must be a valid integer, unable to parse string as an "
        "integer",
        "11: outputs: parameters: needs `port`",
    ]
    assert lines[6].startswith("13: outputs: parameters: files: ")


async def test_a_generator_gives_metadata_and_rejections_and_may_idle():
    def values():
        yield
        yield "door", frame(1), {"seq": 4, "exposure": 2}
        yield "door", sg.Rejected("undecodable", "torn")
        yield None, frame(2), {"exposure": 3}

    rows = Rows()
    async with running(inputs=[{"python": values}], outputs=[rows.output]) as engine:
        await asyncio.wait_for(engine.wait(), PATIENCE)
    found = sorted((row["stream"], row["seq"], row["exposure"]) for row in rows)
    assert found == [("door", 4, 2), ("input0", 0, 3)]
    assert engine.stats()["reasons"] == {"rejected": {"undecodable": 1}}


async def test_a_reload_replaces_only_the_ends_whose_parameters_changed():
    events, pause = [], threading.Event()

    def source(name: str):
        events.append(f"open {name}")
        try:
            while not pause.wait(0.02):
                yield
        finally:
            events.append(f"close {name}")

    def sink(name: str):
        events.append(f"open {name}")
        yield print
        events.append(f"close {name}")

    def config(inputs, outputs):
        return {
            "inputs": [{"python": source, "parameters": {"name": name}} for name in inputs],
            "outputs": [{"python": sink, "parameters": {"name": name}} for name in outputs],
        }

    async with running(**config("ab", "xy")) as engine:
        await until(lambda: len(events) == 4)
        await engine.reload(sg.Pipeline(**config("ac", "xz")))
        await until(lambda: len(events) == 8)
        assert [e for e in events[4:] if e[-1] in "bc"] == ["close b", "open c"]
        assert [e for e in events[4:] if e[-1] in "yz"] == ["close y", "open z"]
    await until(lambda: sorted(events[8:]) == [f"close {name}" for name in "acxz"])


class Store:
    """Keeps rows only once they are flushed."""

    def __init__(self):
        self.kept, self.held, self.events, self.is_down = [], [], [], False

    def open(self):
        self.events.append("open")
        self.held = []
        if self.is_down:
            raise ConnectionError("down")
        yield self
        self.events.append("close")

    async def open_async(self):
        with contextmanager(self.open)() as callback:
            yield callback

    def __call__(self, row):
        if row["value"] == "refused":
            raise sg.Rejected("format", "not this one")
        self.held.append(row.pop("value"))

    def flush(self):
        if self.is_down or "poison" in self.held:
            raise ConnectionError("down")
        self.kept += self.held
        self.held = []


def as_class(store):
    class Opener:
        def __enter__(self):
            self.inner = contextmanager(store.open)()
            return self.inner.__enter__()

        def __exit__(self, *error):
            self.inner.__exit__(*error)

    return Opener


@pytest.mark.parametrize(
    "form",
    [
        lambda store: store.open,
        lambda store: store.open_async,
        lambda store: contextmanager(store.open),
        lambda store: asynccontextmanager(store.open_async),
        as_class,
    ],
)
async def test_rows_outlast_an_outage_and_are_emitted_only_once_flushed(form):
    async def feed():
        for value in range(1, 50):
            await engine.process({"value": value})

    store = Store()
    async with running(outputs=[{"python": form(store)}]) as engine:
        await engine.process({"value": 0})
        await until(lambda: engine.stats()["outputs"]["output0"]["emitted"])
        store.is_down = True
        feeding = asyncio.create_task(feed())  # which the output holds up once rows have waited
        await until(lambda: store.events.count("open") > 5)
        await until(lambda: engine.stats()["outputs"]["output0"]["in_flight"] >= 16)
        assert engine.stats()["outputs"]["output0"]["emitted"] == 1
        store.is_down = False
        await feeding
    assert store.kept == list(range(50))
    assert store.events[-2:] == ["open", "close"]


async def test_a_row_that_breaks_an_output_costs_only_itself():
    store = Store()
    async with running(outputs=[{"python": store.open}]) as engine:
        await engine.process([{"value": value} for value in ("a", "poison", "refused", "b")])
    reasons = {"failed": {"callback": 1}, "rejected": {"format": 1}}
    assert (store.kept, engine.stats()["outputs"]["output0"]["reasons"]) == (["a", "b"], reasons)


async def test_rows_for_an_output_that_never_opens_are_dropped_by_the_drain(caplog):
    store = Store()
    store.is_down = True
    async with running(outputs=[{"python": store.open}], drain_timeout=0.5) as engine:
        await engine.process([{"value": 1}, {"value": 2}])
    assert engine.stats()["outputs"]["output0"]["reasons"] == {"dropped": {"shutdown": 2}}
    assert "output0: it raised ConnectionError('down'), and is opened again" in caplog.text


async def test_the_manuals_database(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    _, config = write_configs(DOCS / "python.md", tmp_path)
    async with sg.Engine(sg.Pipeline.load(config), device="cpu") as engine:
        await engine.process({"celsius": 20}, stream="oven")
    with closing(sqlite3.connect(tmp_path / "readings.db")) as db:
        assert db.execute("select * from readings").fetchall() == [("oven", 20)]


async def test_a_generator_can_tell_that_its_value_came_too_late_for_the_drain():
    gate, endings = Gate(), []

    def late():
        gate(None)
        try:
            yield {"value": 1}
        except BaseException as error:
            endings.append(type(error))
            raise

    async with running(inputs=[{"python": late}]) as engine:
        pass
    gate.set()
    assert await until(lambda: endings) == [asyncio.CancelledError]
    assert (engine.stats()["received"], engine.stats()["restarts"]) == (0, {"input0": 0})
