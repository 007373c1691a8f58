"""Records as senders really write them, in each layout, from one socket to another."""

import json
from datetime import UTC, datetime
from math import inf, nan

import msgpack
import msgpack_numpy
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zmq

import streamgpu as sg
from streamgpu.client import Publisher
from tests.daemon.rig import recipe, running, until
from tests.wire.test_arrow import packed

DOUBLE = [{"expr": "double = value * 2"}]
NOON = int(datetime(2024, 1, 1, 12, tzinfo=UTC).timestamp())


def to_json(value):
    return json.dumps(value).encode()


def as_columns(records):
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


LAYOUTS = {
    "json": lambda records: [[to_json(record)] for record in records],
    "msgpack": lambda records: [[msgpack.packb(record)] for record in records],
    "lines": lambda records: [[b"\n".join(map(to_json, records))]],
    "list": lambda records: [[msgpack.packb(records)]],
    "columns": lambda records: [[msgpack.packb(as_columns(records))]],
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def refuse(constant):
    pytest.fail(f"{constant} is not JSON")


@pytest.fixture
def through(address, peer):
    """Gives the results of some messages, which are waiting at the start, and the ledger."""

    async def run(messages, rows, steps=DOUBLE, device="cpu", format="json", **settings):
        source, sink = address(), address()
        push, pull = peer(zmq.PUSH, source, reconnect_ivl=5), peer(zmq.PULL, sink, bind=True)
        for parts in messages:
            push.send_multipart(parts)
        settings.setdefault("records", {"key": "sensor", "time": "at"})
        async with running(
            device=device,
            inputs=[{"socket": "pull", "bind": source, **settings}],
            steps=steps,
            outputs=[{"socket": "push", "connect": sink, "format": format}],
        ) as engine:
            await until(lambda: engine.stats()["received"] == rows)
        stats = engine.stats()
        if format == "arrow":
            return pa.ipc.open_stream(pull.recv()).read_all().to_pylist(), stats
        bodies = [pull.recv() for _ in range(stats["outputs"]["output0"]["emitted"])]
        if format == "msgpack":
            return list(map(msgpack.unpackb, bodies)), stats
        return [json.loads(body, parse_constant=refuse) for body in bodies], stats

    return run


@each_layout
async def test_values(through, layout, device, caplog):
    cases = [  # as sent, as it comes out, and doubled
        *((value, value, 2 * float(value)) for value in (20, 20.5, "21", " -1e2 ", 2**64 - 1)),
        *((value, None, None) for value in (None, nan, inf, -inf)),
        *((value, value, None) for value in ("", " ", "NaN")),
    ] * 2
    records = [{"sensor": "a", "value": sent} for sent, _, _ in cases]
    records[9:9] = [{"sensor": "a", "value": "warm"}]
    records += [{"sensor": "a"}, {"sensor": "a", "value": 1, "new": {"tags": ["é", None]}}]
    rows, stats = await through(layout(records), len(records), device=device)
    assert [(repr(row["value"]), row["double"]) for row in rows[:-2]] == [
        (repr(out), double) for _, out, double in cases
    ]
    assert (rows[-2]["double"], rows[-1]["new"]) == (None, {"tags": ["é", None]})
    assert stats["reasons"] == {"rejected": {"field": 1}}
    assert "the field 'value' must be a number or a list of them, got 'warm'" in caplog.text


@each_layout
async def test_keys_and_whole_numbers_stay_exact(through, layout, device):
    keys = [7, "7", 2**63 - 1, -(2**63), 2**64 - 1, "007", 7.0, None, ""]
    ids = [2**53 + 1, str(2**62 + 1), "12.0", 5.0, -(2**63), None, nan, "", 1]
    records = [{"sensor": key, "id": id} for key, id in zip(keys, ids, strict=True)]
    settings = {"key": "sensor", "fields": {"id": "int64"}}
    steps = [{"expr": "next = id + 1"}]
    rows, _ = await through(layout(records), len(records), steps, device, records=settings)
    assert repr([row["stream"] for row in rows]) == repr([*keys[:6], 7, "input0", "input0"])
    expected = [2**53 + 2, 2**62 + 2, 13, 6, 1 - 2**63, None, None, None, 2]
    assert [row["next"] for row in rows] == expected


@pytest.mark.parametrize("is_mixed", [False, True], ids=["alike", "mixed"])
@pytest.mark.parametrize("layout", ["msgpack", "list"])
async def test_each_form_of_time(through, layout, is_mixed):
    forms = [  # and the nanoseconds past noon that each means
        (NOON, 0),
        (NOON + 0.1, 100_000_000),
        (NOON * 1000 + 1, 1_000_000),
        (NOON * 1e3 + 0.5, 500_000),
        (NOON * 10**6 + 1, 1000),
        (NOON * 10**9 + 1, 1),
        (f"{NOON}.000000007", 7),
        ("2024-01-01T12:00:00Z", 0),
        ("2024-01-01 12:00:00.25", 250_000_000),
        ("2024-01-01T13:00:00.000001+01:00", 1000),
        ("2024-01-01T12:00:00.123456789Z", 123_456_789),
        (msgpack.Timestamp(NOON, 5), 5),
    ]
    runs = [forms * 2] if is_mixed else [[form] * 20 for form in forms]
    messages = [
        parts
        for number, run in enumerate(runs)  # whose own field keeps a run from joining the next
        for parts in LAYOUTS[layout]([{"at": at, f"run{number}": 1} for at, _ in run])
    ]
    expected = [NOON * 10**9 + past for run in runs for _, past in run]
    rows, _ = await through(messages, len(expected), [], format="msgpack")
    assert [row["time"] for row in rows] == expected


async def test_the_unit_settles_doubt_and_a_bad_time_costs_its_record(through, caplog):
    times = [*range(20), "noon", *range(20), 1e30, 2.5]
    messages = LAYOUTS["json"]([{"at": at} for at in times])
    rows, stats = await through(messages, 43, [], records={"time": "at", "time_unit": "ms"})
    assert [row["time"] for row in rows] == [ms / 1000 for ms in (*range(20), *range(20), 2.5)]
    assert stats["reasons"] == {"rejected": {"field": 2}}
    assert "the field 'at' must be a number or an ISO 8601 time, got 'noon'" in caplog.text


@pytest.mark.parametrize("layout", ["json", "list"])
async def test_statistics_skip_what_is_missing(through, layout, device):
    values = [20, None, "22.5", nan, "", 21]
    records = [{"sensor": 1, "at": NOON + i, "value": value} for i, value in enumerate(values)]
    steps = [{"window": {"column": "value", "every": "1m", "compute": ["count", "mean", "max"]}}]
    [row], _ = await through(
        LAYOUTS[layout]([*records, {"sensor": 1, "at": NOON}]), 7, steps, device
    )
    assert (row["value_count"], row["value_max"], row["start"]) == (3, 22.5, NOON)
    assert row["value_mean"] == pytest.approx(pd.Series([20, 22.5, 21]).mean())


def typed_layouts():
    array = np.zeros(3, [("sensor", "u8"), ("at", "i8"), ("value", ">f4")])
    array[:] = [(2**64 - 1, NOON * 1000, 1.5), (3, NOON * 1000, nan), (3, NOON * 1000, 4)]
    columns = {name: array[name].copy() for name in array.dtype.names}
    with_null = columns | {"value": pa.array([1.5, None, 4], pa.float32())}
    return {
        "recipe": recipe(array),
        "msgpack-numpy records": [msgpack_numpy.packb(array)],
        "msgpack-numpy columns": [msgpack_numpy.packb(columns)],
        "arrow": [packed(pa.table(with_null))],
    }


@pytest.mark.parametrize("parts", typed_layouts().values(), ids=typed_layouts())
async def test_typed_columns(through, parts, device):
    rows, _ = await through([parts], 3, device=device)
    assert [(row["stream"], row["time"], row["value"], row["double"]) for row in rows] == [
        (2**64 - 1, NOON, 1.5, 3),
        (3, NOON, None, None),
        (3, NOON, 4, 8),
    ]


async def test_arrow_out(through):
    table = pa.table({"sensor": ["a", None], "at": [NOON, NOON], "value": pa.array([None, 2])})
    rows, _ = await through([[packed(table)]], 2, format="arrow")
    assert [(row["stream"], row["time"].timestamp(), row["double"]) for row in rows] == [
        ("a", NOON, None),
        ("input0", NOON, 4),
    ]


async def test_raw_samples_of_any_length(through, device):
    sent = [np.arange(length, dtype="<i2") for length in (1, 5, 300)]
    messages = [[b"radio", samples] for samples in sent] + [[b"odd"]]
    rows, stats = await through(messages, 4, [{"stats": "sum"}], device, dtype="int16")
    assert [(row["stream"], row["data_sum"]) for row in rows] == [("radio", s.sum()) for s in sent]
    assert stats["reasons"] == {"rejected": {"mismatch": 1}}


async def test_records_from_python_and_the_client(address, device):
    array = np.ma.masked_array(np.zeros(2, [("stream", "U2"), ("value", "i2")]), mask=False)
    array[:], array.mask["value"] = [("a", 4), ("b", -999)], [False, True]
    table = pd.DataFrame(
        {
            "stream": pd.array([2**62 + 1, None], "Int64"),
            "time": pd.to_datetime(["2024-01-01T13:00+01:00"] * 2),
            "value": pd.array([4, None], "Int64"),
            "note": ["a", None],
        }
    )
    at = address()
    settings = {"inputs": [{"socket": "rep", "bind": at}], "outputs": [{"socket": "reply"}]}
    with sg.Pipeline(steps=DOUBLE).open(device=device) as run:
        results = [run(array)]
        framed = run(table)
    async with running(device=device, steps=DOUBLE, **settings) as engine:
        results.append(await engine.process(array))
        with Publisher(at, socket="req", timeout=60) as publisher:
            results.append(publisher.send(array))
    for rows in results:
        assert [(row["stream"], row["double"]) for row in rows] == [("a", 8), ("b", None)]
    assert [(row["stream"], row["time"], row["double"], row["note"]) for row in framed] == [
        (2**62 + 1, NOON * 10**9, 8, "a"),
        ("default", NOON * 10**9, None, None),
    ]
