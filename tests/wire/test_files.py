"""CSV and JSON files, as people and their programs save them."""

import json
import tracemalloc

import pandas as pd
import pytest

from streamgpu.model.message import MessageLimits
from streamgpu.wire.files import csv_file, json_file
from streamgpu.wire.files.cells import Notation
from streamgpu.wire.files.text import FileError
from streamgpu.wire.incoming import NO_HINTS

PLAIN = "id,at,value,site\n007,2024-03-14T15:00:00,-1234.5,Köln\n12,2024-03-01T00:30:00,20,\n"
ROWS = [
    {"id": "007", "at": "2024-03-14T15:00:00", "value": -1234.5, "site": "Köln"},
    {"id": "12", "at": "2024-03-01T00:30:00", "value": 20, "site": None},
]
SEMICOLONS = PLAIN.replace(",", ";")


def dated(first, second):
    return PLAIN.replace(ROWS[0]["at"], first).replace(ROWS[1]["at"], second)


SAVED = {
    "utf-8-sig": PLAIN.encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "cp1252": PLAIN.encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "blank lines": "\n" + PLAIN.replace("\n", "\n \n,,,\n"),
    "padded": PLAIN.replace(",", " , "),
    "quoted": "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in PLAIN.split()),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "short last row": PLAIN.removesuffix(",\n"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands points": "sep=;\n" + SEMICOLONS.replace("1234.5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("-1234.5", "\u22121\u00a0234,5"),
    "thousands commas": PLAIN.replace("-1234.5", '"-1,234.5"'),
    "title": "Ovens,,,\nExported:,2024-03-15\n\n" + PLAIN,
    "comment": "# logger 1.2, a, b, c\n" + PLAIN,
    "units and totals": PLAIN.replace("site\n", "site\n,UTC,°C,\n") + "Total,,-1214.5,\n",
    "dashes for units": PLAIN.replace("site\n", "site\n,,-,\n"),
    "joined": PLAIN.replace("\n12", "\n\ufeffid,at,value,site\n12"),
    "decomposed": PLAIN.replace("ö", "o\u0308"),
    "day first": dated("14/03/2024 15:00:00", "01/03/2024 00:30:00"),
    "month first": dated("3/14/24 3:00:00 PM", "3/1/24 12:30:00 AM"),
    "month names": dated("14 Mar 2024 15:00:00", "1-March-2024 0:30:00"),
    "year first": dated("2024/03/14 15:00:00", "2024/03/01 00:30:00"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **notation):
        path = tmp_path / name
        path.write_bytes(content if type(content) is bytes else content.encode())
        if name == "a.csv":
            return [row for _, row in csv_file.read(path, Notation(**notation))]
        return [row for _, row in json_file.read(path, NO_HINTS, MessageLimits())]

    return read


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_the_same_table(read, content):
    assert repr(read(content)) == repr(ROWS)


def test_what_is_left_out_is_logged(read, caplog):
    read("Ovens\n" + SAVED["units and totals"])
    assert [text.split("a.csv:")[1][:12] for text in caplog.messages] == [
        "2: taken as ",
        "3: left out,",
        "6: left out,",
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("ts,v\n45365.625,1\n", "a.csv:2: ts looks like a spreadsheet's count of days"),
        ("ts,v\n5,1\n1.71043E+12,1\n", "a.csv:3: ts is 1.71043E+12, so a spreadsheet may have"),
        ("stream;v\n1,23457E+11;1\n", "a.csv:2: stream is 1,23457E+11, so a spreadsheet may"),
        ("ts,v\n1710430000,1.5E+12\n", None),
    ],
)
def test_what_a_spreadsheet_did_to_times_and_keys_is_logged(tmp_path, caplog, content, said):
    (tmp_path / "a.csv").write_text(content)
    list(csv_file.read(tmp_path / "a.csv", time="ts"))
    assert [said in text for text in caplog.messages] == [True] * bool(said)


def test_cells(read):
    cells = ["n/a", "NaN", "inf", "1e3", "+5", "18446744073709551615", "ERR", "10²", "1", "2", "3"]
    rows = read("v,on,code\n" + "".join(f"{cell},TRUE,NA\n" for cell in cells) + '4,,"a,\n""b"""')
    expected = [None, None, float("inf"), 1e3, 5, 2**64 - 1, "ERR", "10²", 1, 2, 3, 4]
    assert repr([row["v"] for row in rows]) == repr(expected)
    assert [(row["on"], row["code"]) for row in rows[-2:]] == [(True, "NA"), (None, 'a,\n"b"')]
    assert read("v\n1,5\n2,25\n") == [{"v": 1.5}, {"v": 2.25}]
    assert read("stream,v\n1.10,1.250\n") == [{"stream": "1.10", "v": 1.25}]
    assert read(",v\n0,5\n") == [{"column1": 0, "v": 5}]
    assert read("at,400,410\n1,2,3\n") == [{"at": 1, "400": 2, "410": 3}]
    assert read("a,b\n") == []


def test_doubt_is_settled_by_an_option(read):
    assert read("a;b\nx;1,250", decimal=",") == [{"a": "x", "b": 1.25}]
    assert read("a;b\nx;1,250", decimal=".") == [{"a": "x", "b": 1250}]
    assert read("a;b\n0,5;1.250") == [{"a": 0.5, "b": 1250}]
    assert read("at\n01/02/2024", dates="mdy") == [{"at": "2024-01-02"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "a;b\nx;1\nx;1.250", "a.csv:3: 1.250 may have a decimal mark.* --decimal"),
        ("a.csv", "at,v\n01/02/2024,1", "a.csv:2: 01/02/2024 may have the day or .* --dates"),
        ("a.csv", 'a,b\n1,"x\ny"\n2,"z\n3,w\n', "a.csv:4: invalid CSV"),
        ("a.csv", "a,b\n1,2\n1,2\n1,2,5\n", "a.csv:4: it has more cells than the 2 that line 1"),
        ("a.csv", "a,b,a\n1,2,3\n", "a.csv:1: 2 columns are named 'a'"),
        ("a.csv", "x,1.5\ny,2.5\n", "a.csv:1: the first line must name the columns"),
        ("a.csv", "\n", "a.csv:1: the file is empty"),
        ("a.json", '{"a": 1}\n{"a": 2\n{"a": 3}\n', "a.json:2: invalid JSON"),
        ("a.json", '{"a": 1}\n\n{"a": ', "a.json:3: invalid JSON"),
        ("a.json", '[\n{"a": 1},\n5]', "a.json:3: a record must be a map, got 5"),
        ("a.json", '[{"a": 1},', "a.json:1: the file ends inside its list"),
        ("a.json", '\n{"time": [1], "a": []}', "a.json:2: a map's columns must be of equal length"),
        ("a.json", "", "a.json:1: the file is empty"),
    ],
)
def test_errors_name_the_line(read, name, content, message):
    with pytest.raises(FileError, match=message):
        read(content, name)


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json(read, monkeypatch, piece, encoding):
    monkeypatch.setattr(json_file, "_PIECE", piece)
    sent = [{"time": 10, "v": [1.5, {}]}, {"time": 2**64, "v": "Köln ]\n"}]
    lines = [json.dumps(record, ensure_ascii=False) for record in sent]
    for text in (
        "\r\n\r\n".join(lines),
        "// ovens\n" + ",\n".join(lines) + ",\n",
        json.dumps(sent, indent=2, ensure_ascii=False),
        json.dumps({name: [record[name] for record in sent] for name in sent[0]}),
    ):
        assert read(text.encode(encoding), "a.json") == sent


def test_memory_does_not_grow_with_the_file(tmp_path):
    record = {"note": "x" * 500, "value": 1.5}
    (tmp_path / "a.json").write_text(json.dumps([record] * 20_000))
    (tmp_path / "a.csv").write_text("note,value\n" + f"{record['note']},1.5\n" * 20_000)
    tracemalloc.start()
    try:
        for lines in (
            csv_file.read(tmp_path / "a.csv"),
            json_file.read(tmp_path / "a.json", NO_HINTS, MessageLimits()),
        ):
            assert sum(row == record for _, row in lines) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_real_file_as_pandas_reads_it(data):
    path = data / "nab/machine_temperature_system_failure.csv"
    expected = pd.read_csv(path, converters={"value": float}).to_dict("records")
    assert [row for _, row in csv_file.read(path)] == expected
