"""The config's `streams`."""

import numpy as np
import pytest

import streamgpu as sg
from streamgpu.engine.config import stream_values
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.model.batch import Column


@pytest.fixture
def load(tmp_path):
    def load(streams, csv="", rest=""):
        (tmp_path / "streams.csv").write_bytes(csv.encode("utf-16"))
        (tmp_path / "a.yaml").write_text(f"name: a\nstreams: {streams}\n{rest}")
        return StreamValues(sg.Pipeline.load(tmp_path / "a.yaml").streams)

    return load


def cells(values, name, *streams):
    return values.column(name, Column.host(streams)).cells()


def test_the_most_specific_pattern_wins_value_by_value(load):
    values = load("""
      oven-1: {limit: 300}
      "oven-*": {limit: 250, site: Köln}
      "*": {limit: 80, gain: "${UNSET:-2}"}
      "oven-2*": {limit: null}
      "*-9": {gain: 3}
    """)
    streams = "oven-1", "oven-10", "oven-2", "fridge", "oven-9", "oven-*x"
    assert values.names == {"limit", "site", "gain"}
    assert cells(values, "limit", *streams) == [300, 250, None, 80, 250, 250]
    assert cells(values, "gain", *streams) == [2, 2, 2, 2, 3, 2]
    assert cells(values, "site", *streams) == ["Köln", "Köln", "Köln", None, "Köln", "Köln"]
    assert values.column("gain", Column.host(streams)).values.dtype == np.float64


def test_integer_keys_match_their_text(load, monkeypatch):
    monkeypatch.setattr(stream_values, "_MOST_CACHED", 2)
    values = load('{7: {a: 1}, 007: {a: 2}, "1*": {a: 3}, "*": {b: true}}')
    assert cells(values, "a", 7, "7", "007", 12, 8) == [1, 1, 2, 3, None]
    keys = Column(np.array([12, 7, 2**64 - 1, 8, 7], np.uint64))
    assert values.column("a", keys).cells() == [3, 1, 3, None, 1]
    assert values.column("b", keys).cells() == [1] * 5
    assert len(values._columns["a"]) <= 2


def test_lists_are_arrays(load):
    values = load("{a: {taps: [1, 2], zone: [1]}, b: {taps: [3, 4.5], zone: [1, 2]}}")
    taps = values.column("taps", Column.host(["b", "c", "a"]))
    assert taps.values[taps.valid].tolist() == [[3, 4.5], [1, 2]] and not taps.valid[1]
    assert cells(values, "zone", "b", "a") == [[1, 2], [1]]


@pytest.mark.parametrize(
    "csv",
    [
        "id,limit,site,spare\n007,1.5,a,\n1.10,,b,\n*,80,,\n",
        'limit;Stream;site;spare\r\n1,5;007;a;\r\n;1.10;"b";\r\n\r\n80;*;;\r\n',
    ],
)
def test_a_csv_file(load, csv):
    values = load("streams.csv", csv)
    assert values.names == {"limit", "site", "spare"}
    assert cells(values, "limit", "007", "1.10", 7) == [1.5, 80, 80]
    assert cells(values, "site", "007", "1.10", "1.1") == ["a", "b", None]
    assert cells(values, "spare", "007") == [None]


def test_the_column_of_streams_may_be_named_as_the_key_is(load):
    inputs = "inputs: [{socket: pull, bind: 'ipc://a', records: {key: sensor}}]"
    values = load("streams.csv", "limit,Sensor\n80,a\n90,b\n", inputs)
    assert cells(values, "limit", "b", "a") == [90, 80]


def test_a_stream_that_is_listed_in_another_spelling_is_logged_once(load, caplog):
    values = load("streams.csv", "id,x,y\n007,1,1\nOven,2,\n8,3,3\n008,4,4\n*,9,9")
    for name in "xyx":
        found = cells(values, name, 7, "oven", "Oven", 8, "008", "fridge")
    assert found == [9, 9, 2, 3, 4, 9]
    assert [text.split("'")[1::2] for text in caplog.messages] == [["007", "7"], ["Oven", "oven"]]


@pytest.mark.parametrize(
    ("streams", "csv", "message"),
    [
        ("[a]", "", "a.yaml:2: streams: must be a map of streams"),
        ("\n  a: {x: 1}\n  b: 5", "", "a.yaml:4: streams: b: must be a map, such as"),
        ("\n  a: {x: 1}\n  b: {x: hot}", "", "a.yaml:4: streams: b: x must be a number, .*'hot'"),
        ("{a: {x: {y: 1}}}", "", "x must be a number"),
        ("{a: {time: 1}}", "", "every row has its own 'time'"),
        ("{1.10: {x: 1}}", "", "put it in quotes"),
        ("none.csv", "", "a.yaml:2: streams: can't read .*none.csv"),
        ("streams.csv", "id,x\na,1\nb,2\na,3", "streams.csv:4: the stream 'a' is given twice"),
        ("streams.csv", "id,x\na,1\nb,2\n,3", "streams.csv:4: this line names no stream"),
        ("streams.csv", "id,x\na,1\nb,2\nc,hot", "streams.csv:4: c: x must be a number"),
        ("streams.csv", "id x\na 1", "streams.csv:2: the file has only the column 'id x'"),
        ("streams.xlsx", "", "must be a map or a .csv file, got streams.xlsx; save it as CSV"),
        ("{0x1A: {x: 1}}", "", "a.yaml:2: YAML takes 0x1A for the number 26; put it in quotes"),
        ("{1_2: {x: 1}}", "", "a.yaml:2: YAML takes 1_2 for the number 12"),
        ("\n  *: {x: 1}", "", "a.yaml:3: .* starts with \\* in quotes"),
        ("{a: {x: 1,5}}", "", "a.yaml:2: '5' has no value; inside"),
        ("streams.csv", "id;x\na;1,250", "streams.csv:2: 1,250 may .*; write 1,2500 or 1250"),
    ],
)
def test_mistakes(load, streams, csv, message):
    with pytest.raises(sg.ConfigError, match=message):
        load(streams, csv)
