"""JSON Lines, Parquet and image files, read back by other libraries."""

import asyncio
import json
import shutil
import signal
from urllib.parse import unquote

import msgpack
import numpy as np
import pandas as pd
import psutil
import pytest
import zmq
from PIL import Image

from tests.connectors.rig import connector, ledger
from tests.daemon.conftest import peer  # noqa: F401
from tests.daemon.rig import running, until

either_table = pytest.mark.parametrize("kind", ["jsonl", "parquet"])


def read(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_dict("records")
    return [json.loads(line) for line in path.read_text().splitlines()]


def values(folder):
    return [row["value"] for path in sorted(folder.iterdir()) for row in read(path)]


@either_table
async def test_files_rotate_by_size_and_only_the_oldest_of_ours_go(tmp_path, kind):
    (other := tmp_path / f"0-mine.{kind}").write_text("x" * 100_000)
    output = connector(kind, folder=tmp_path, keep="40kB", part_size="8kB")
    async with running(outputs=[output]) as engine:
        await engine.process([{"value": value} for value in range(3000)])
    other.unlink()
    sizes, kept = [path.stat().st_size for path in tmp_path.iterdir()], values(tmp_path)
    assert max(sizes) <= 8000 and 20_000 < sum(sizes) <= 40_000
    assert kept == list(range(3000 - len(kept), 3000)) and ledger(engine)["emitted"] == 3000


@either_table
async def test_a_file_is_finished_at_its_age_though_no_row_comes(tmp_path, kind):
    output = connector(kind, folder=tmp_path, keep="1GiB", part_age=0.1)
    async with running(outputs=[output]) as engine:
        await engine.process({"value": 1})
        [path] = await until(lambda: list(tmp_path.glob(f"2*.{kind}")))
        assert [row["value"] for row in read(path)] == [1]


@either_table
async def test_emitted_rows_outlast_a_kill_and_a_torn_one_is_cut(
    tmp_path,
    kind,
    daemon,
    address,
    peer,  # noqa: F811
):
    folder, at = tmp_path / "rows", address()
    output = connector(kind, folder="rows", keep="1GiB")
    first = await daemon({"inputs": [{"socket": "pull", "bind": at}], "outputs": [output]}).ready()
    peer(zmq.PUSH, at).send_json([{"value": value} for value in range(100)])
    await until(lambda: first.stats()["pipelines"]["test"]["outputs"]["output0"]["emitted"] == 100)
    worker = first.worker
    first.process.send_signal(signal.SIGSTOP)  # or it would start another worker
    worker.kill()
    # It shows as a zombie once its first thread has ended, but the last one frees the part's lock.
    await until(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    [part] = folder.glob("*.part")
    part.write_bytes(part.read_bytes() + part.read_bytes()[:20])
    async with running(outputs=[connector(kind, folder=folder, keep="1GiB")]) as engine:
        await engine.process({"value": 100})
    assert values(folder) == list(range(101))


async def test_a_windows_times_are_seconds_in_json(tmp_path):
    window = {"window": {"column": "value", "every": "1m", "compute": "count"}}
    async with running(
        steps=[window], outputs=[connector("jsonl", folder=tmp_path, keep="1GiB")]
    ) as engine:
        await engine.process({"value": 1, "time": 1_700_000_041.5})
    [[row]] = map(read, tmp_path.iterdir())
    assert [row[key] - 1_700_000_040 for key in ("time", "start", "end")] == [0, 0, 60]
    assert row["value_count"] == 1


async def test_two_writers_share_a_folder(tmp_path):
    output = connector("jsonl", folder=tmp_path, keep="1GiB")
    async with running(outputs=[output]) as first:
        await first.process({"value": 0})
        await until(lambda: ledger(first)["emitted"])
        async with running(outputs=[output]) as second:
            await second.process({"value": 2})
        assert len(list(tmp_path.glob("*.part"))) == 1
        await first.process({"value": 1})
    assert values(tmp_path) == [0, 1, 2]


async def test_rows_wait_while_the_folder_cannot_be_written(tmp_path, caplog):
    folder = tmp_path / "rows"
    async with running(outputs=[connector("jsonl", folder=folder, keep="1GiB")]) as engine:
        await engine.process({"value": 0})
        await until(lambda: ledger(engine)["emitted"])
        shutil.rmtree(folder)
        folder.touch()
        await engine.process([{"value": 1}, {"value": 2}])
        await until(lambda: caplog.text.count("it raised FileExistsError") > 4)
        folder.unlink()
    assert values(folder) == [1, 2]


async def test_parquet_finds_a_type_for_every_column(tmp_path, monkeypatch):
    monkeypatch.setattr("streamgpu.connectors.parquet_files._GROUP", 1)
    records = [
        {"late": None, "wide": 1, "mixed": 1.5, "huge": 2**60 + 1, "empty": {}, "raw": b"\xff"},
        {"late": 2, "wide": 2.5, "mixed": "high", "huge": 0.5, "nested": {"a": [1]}},
    ]
    async with running(outputs=[connector("parquet", folder=tmp_path, keep="1GiB")]) as engine:
        for record in records:
            await engine.process(record, stream="a", time=1_800_000_000_000_000_001)
    table = pd.read_parquet(tmp_path)
    assert table["time"][0] == pd.Timestamp(1_800_000_000_000_000_001, tz="UTC")
    assert (table["late"][1], table["raw"][0], table["empty"][0]) == (2, b"\xff", "{}")
    assert table["wide"].tolist() == [1, 2.5] and table["nested"][1]["a"].tolist() == [1]
    assert table["mixed"].tolist() == ["1.5", "high"]
    assert table["huge"].tolist() == [str(2**60 + 1), "0.5"]


async def test_parquet_holds_tables_and_arrays(tmp_path):
    frame = np.zeros((4, 6), np.uint8)
    output = connector("parquet", {"send": ["blobs", "data"]}, folder=tmp_path, keep="1GiB")
    async with running(steps=["blobs"], outputs=[output]) as engine:
        await engine.process(frame)
        frame[1:3, 2:5] = 9
        await engine.process(frame)
    none, one = read(*tmp_path.iterdir())
    assert (len(none["blobs"]), [blob["area"] for blob in one["blobs"]]) == (0, [6])
    np.testing.assert_array_equal(np.stack(one["data"]), frame)


async def test_any_stream_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = [
        "door",
        "../../up",
        "/root",
        ".",
        "-rf",
        "a\0\n b",
        "tür",
        "%2E",
        "x" * 999,
        "x" * 1000,
    ]
    frames = np.random.default_rng(0).integers(0, 255, (len(names), 4, 6, 3), np.uint8)
    folder = tmp_path / "deep/down"
    async with running(
        outputs=[connector("images", folder=folder, keep="1GiB", format="png")]
    ) as e:
        await asyncio.gather(
            *(e.process(f, stream=n, time=0.0) for f, n in zip(frames, names, strict=True))
        )
        await e.process(frames[0], stream="door", time=0.0, seq=0)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert len(files) == len(names) + 1 and {file.parent.parent for file in files} == {folder}
    assert "door.19700101T000000.000000Z.0.png" in {file.name for file in files}
    assert not any(file.name[0] in ".-" for file in files)
    by_name = {unquote(file.name.split(".")[0]): np.asarray(Image.open(file)) for file in files}
    for name, frame in zip(names[:-2], frames, strict=False):
        np.testing.assert_array_equal(by_name[name][..., ::-1], frame)


async def test_images_that_are_encoded_stay_as_they_are_and_within_bounds(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (100, 32, 32), np.uint8)
    output = connector("images", folder=tmp_path, keep="20kB", column="encode")
    async with running(steps=["encode"], outputs=[output]) as engine:
        made = [(await engine.process(frame))[0]["encode"] for frame in frames]
    kept = [path.read_bytes() for path in sorted(tmp_path.glob("*.images/*.jpg"))]
    assert kept == made[-len(kept) :] and 10_000 < sum(map(len, kept)) <= 20_000


async def test_what_is_no_image_is_rejected_with_the_fix(tmp_path, caplog):
    async with running(outputs=[connector("images", folder=tmp_path, keep="1GiB")]) as engine:
        for value in {"value": 1}, np.zeros((4, 4), np.float32), np.zeros((4, 4), np.uint8):
            await engine.process(value)
    assert (ledger(engine)["emitted"], ledger(engine)["rejected"]) == (1, 2)
    assert "name one with `column`" in caplog.text and "not float32[4, 4]" in caplog.text


ODD = [
    msgpack.ExtType(5, b"x"),
    msgpack.Timestamp(1, 5000),
    [2**70, -(2**70), True, None, float("nan")],
    "a\udc80",
    {b"k\xff": 1, 2: b"\0", None: 1j},
    {(1, 2): (3, 4)},
    np.array([1, 2], ">i4"),
    {7},
]


async def test_odd_values_are_written_as_the_format_json_has_them(tmp_path, address, peer):  # noqa: F811
    socket = {"socket": "push", "bind": (at := address()), "format": "json"}
    async with running(outputs=[socket, connector("jsonl", folder=tmp_path, keep="1GiB")]) as e:
        reader, sent = peer(zmq.PULL, at), []
        for value in ODD:
            await e.process({"value": value})
            sent.append(reader.recv())
    [file] = tmp_path.iterdir()
    assert file.read_bytes().splitlines() == sent


async def test_parquet_takes_odd_values(tmp_path):
    async with running(outputs=[connector("parquet", folder=tmp_path, keep="1GiB")]) as engine:
        for number, value in enumerate(ODD):
            await engine.process({f"odd{number}": value})
    rows = read(*tmp_path.glob("*.parquet"))
    assert len(rows) == len(ODD)
    assert (rows[3]["odd3"], json.loads(rows[5]["odd5"])) == ("a\\udc80", {"(1, 2)": [3, 4]})


async def test_ever_new_names_do_not_widen_a_parquet_file(tmp_path):
    records = [{"by": [{"id": {f"k{n}": n}}], "place": {"x": n}} for n in range(1500)]
    async with running(outputs=[connector("parquet", folder=tmp_path, keep="1GiB")]) as engine:
        await engine.process({f"c{n}": n for n in range(1500)})
        await engine.process({"c0": 0})
        await engine.process(records)
    [wide], (narrow, *rows) = map(read, sorted(tmp_path.iterdir()))
    assert (wide["c1499"], narrow["c0"], "c1" in narrow) == (1499, 0, False)
    assert [{"by": json.loads(row["by"]), "place": row["place"]} for row in rows] == records


async def test_a_damaged_part_is_kept_and_stops_nothing(tmp_path, caplog):
    (tmp_path / "20270105T090000.012345Z.parquet.part").write_bytes(b"\x81\xc1")
    async with running(outputs=[connector("parquet", folder=tmp_path, keep="1GiB")]) as engine:
        await engine.process({"value": 1})
    [kept], [file] = tmp_path.glob("*.damaged"), tmp_path.glob("*.parquet")
    assert kept.read_bytes() == b"\x81\xc1" and str(kept) in caplog.text
    assert [row["value"] for row in read(file)] == [1]


@pytest.mark.parametrize("last", ["encode", {"gaussian": {"size": 3, "into": "soft"}}])
async def test_the_image_that_the_last_step_made_needs_no_name(tmp_path, last):
    output = connector("images", folder=tmp_path, keep="1GiB", format="png")
    async with running(steps=["gray", last], outputs=[output]) as engine:
        await engine.process(np.full((4, 6, 3), 7, np.uint8))
    [file] = tmp_path.glob("*.images/*")
    np.testing.assert_array_equal(Image.open(file), np.full((4, 6), 7))


@pytest.mark.parametrize(
    ("format", "suffix", "dtype"),
    [("jpeg", ".jpg", "uint8"), ("png", ".png", "uint16"), ("tiff", ".tif", "float32")],
)
async def test_each_format_of_image_has_its_usual_suffix(tmp_path, format, suffix, dtype):
    output = connector("images", folder=tmp_path, keep="1GiB", format=format)
    async with running(outputs=[output]) as engine:
        await engine.process(frame := np.full((8, 8), 128, dtype))
    [file] = tmp_path.glob("*.images/*")
    with Image.open(file) as image:
        assert (file.suffix, image.format) == (suffix, format.upper())
        np.testing.assert_array_equal(image, frame, strict=True)
