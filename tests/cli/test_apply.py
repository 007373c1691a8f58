import json

import numpy as np
import pandas as pd
import pytest

from tests.cli.conftest import MOTION

CONFIG = """
device: cpu
inputs:
  - {socket: pull, bind: "ipc://unused", records: {key: sensor, time: at}}
steps:
  - filter: "value > -50"
outputs:
  - socket: push
    bind: ipc://windows
    steps:
      - window: {column: value, every: 1m, compute: [count, mean]}
  - {name: rows, socket: push, bind: "ipc://rows"}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "ovens.yaml").write_text(CONFIG)
    return tmp_path / "ovens.yaml"


@pytest.fixture
def table():
    random, rows = np.random.default_rng(0), 2500
    times = pd.date_range("2024-03-14", periods=rows, freq="700ms", tz="UTC")
    values = random.normal(0, 40, rows).round(2)
    return pd.DataFrame({"sensor": random.choice(["007", "b"], rows), "at": times, "value": values})


def test_windows_equal_pandas_from_each_kind_of_file(start, config, table, tmp_path):
    spelled = table.rename(columns=str.title)
    spelled.to_csv(tmp_path / "a.CSV", sep=";", decimal=",", index=False, encoding="utf-16")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    types = {"sensor": "S3", "at": "M8[ms]"}
    naive = table.assign(at=table["at"].dt.tz_localize(None))
    np.save(tmp_path / "a.npy", naive.to_records(index=False, column_dtypes=types))
    kept = table[table.value > -50]
    expected = kept.groupby(["sensor", kept["at"].dt.floor("1min")]).value.agg(["count", "mean"])
    for suffix in "CSV", "jsonl", "npy":
        out = tmp_path / f"from-{suffix}.csv"
        _, log = start("apply", config, tmp_path / f"a.{suffix}", "-o", out).finish()
        assert f"received 2500, created {len(expected)}, emitted {len(expected)}" in log
        got = pd.read_csv(out, dtype={"stream": str}, parse_dates=["start"])
        got = got.set_index(["stream", "start"]).sort_index()
        assert list(got.index) == list(expected.index)
        np.testing.assert_allclose(got[["value_count", "value_mean"]], expected)


def test_another_output_a_bad_record_and_a_late_field(start, config, tmp_path):
    records = [{"sensor": 1, "at": 1.5, "value": value} for value in (1, "warm", None, 2)]
    records.append({"sensor": 1, "at": 2, "value": 3, "tags": ["a"]})
    (path := tmp_path / "a.json").write_text(json.dumps(records, indent=None).replace("},", "},\n"))
    out, log = start("apply", config, path, "--output", "rows").finish()
    rows = [json.loads(line) for line in out.splitlines()]
    assert [(row["time"], row["value"], "tags" in row) for row in rows] == [
        (1.5, 1, False),
        (1.5, 2, False),
        (2, 3, True),
    ]
    assert f"{path}:1-4: " in log and "got 'warm'" in log and "rejected 1," in log
    start("apply", config, path, "--output", "rows", "-o", tmp_path / "b.csv").finish()
    assert pd.read_csv(tmp_path / "b.csv").tags.fillna("").tolist() == ["", "", '["a"]']


def test_a_video(start, video):
    out, _ = start("apply", MOTION, video, "--device", "cpu").finish()
    rows = [json.loads(line) for line in out.splitlines()]
    assert [(row["stream"], row["time"]) for row in rows] == [("square", n / 25) for n in range(10)]
    centres = [found["cx"] for row in rows for found in row["objects"]]
    assert centres == pytest.approx([16 * n + 15.5 for n in range(1, 10)], abs=1)


def test_a_failure_changes_no_file(start, config, table, tmp_path):
    (tmp_path / "torn.csv").write_text(table.to_csv(index=False) + 'b,"2024')
    (tmp_path / "keyless.csv").write_text("sensors,at,value\na,1,2\n")
    (tmp_path / "words.csv").write_text("sensor,at,value\na,1,warm\n")
    (tmp_path / "old.csv").write_text("old")
    (tmp_path / "link.csv").symlink_to("torn.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, out, message in [
        ("torn.csv", "old.csv", "torn.csv:2502: invalid CSV"),
        ("torn.csv", "link.csv", "would be overwritten"),
        ("torn.csv", "new.xlsx", "must end in .jsonl"),
        ("keyless.csv", "new.jsonl", "has no field 'sensor'; did you mean 'sensors'"),
        ("words.csv", "new.jsonl", "every row was rejected"),
    ]:
        assert message in start("apply", config, tmp_path / name, "-o", tmp_path / out).finish(1)[1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
