"""Files as values of `streams`."""

import json

import cv2
import numpy as np
import pytest
from scipy import sparse

import streamgpu as sg
from streamgpu.cli.bench.load import make_load
from streamgpu.cli.bench.wiring import with_values
from streamgpu.cli.explanation import describe, sample_columns
from streamgpu.engine.config.ends import Records
from streamgpu.engine.config.outline import caller, caller_input, files_of, route_of
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.saving.snapshot import _from_json, _to_json
from streamgpu.model.schema import Axis, Tensor, Viewport
from tests.steps.running import noise, open_steps

SHAPE = (37, 150)
DARKS = {"a": noise(SHAPE, seed=1), "b": noise(SHAPE, seed=2), "c": noise((5, 9), "uint16")}
LESS = "steps: [{expr: 'less = data - dark'}]\n"


@pytest.fixture
def load(tmp_path):
    cv2.imwrite(tmp_path / "a.png", DARKS["a"])
    np.save(tmp_path / "b.npy", DARKS["b"])
    cv2.imwrite(tmp_path / "c.TIFF", DARKS["c"])
    sparse.save_npz(tmp_path / "s.npz", sparse.eye_array(3, format="coo"))
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/s.csv").write_text("stream,dark\na,a.png\nb*,b.npy\nc,c.TIFF\nd,\n")

    def load(streams, rest=LESS):
        (tmp_path / "a.yaml").write_text(f"{rest}streams: {streams}")
        return sg.Pipeline.load(tmp_path / "a.yaml")

    return load


@pytest.mark.parametrize(
    "streams", ["lists/s.csv", "{a: {dark: a.png}, b*: {dark: b.npy}, c: {dark: c.TIFF}}"]
)
def test_each_stream_gets_its_own_array(load, streams, device):
    frames, small = noise((4, *SHAPE), seed=3), noise((5, 9))
    with load(streams).open(device=device) as run:
        rows = run.columns({"data": frames, "stream": ["a", "b1", "d", "a"]})
        [other] = run(small, stream="c")
    for row, frame in zip(rows, frames, strict=True):
        assert "dark" not in row
        if row["stream"] == "d":
            assert row["less"] is None
        else:
            assert np.array_equal(row["less"], frame.astype(int) - DARKS[row["stream"][0]])
    assert np.array_equal(other["less"], small.astype(int) - DARKS["c"])


def test_a_message_may_mix_shapes_and_rows_own_values(device):
    streams = {"a": {"w": np.arange(3)}, "b": {"w": np.ones(5, np.float32)}}
    records = [{"stream": s, "v": 2} for s in "abab"] + [{"stream": "a", "v": 2, "w": [7, 8]}]
    with open_steps([{"expr": "r = w * v"}], device, streams=streams) as run:
        found = [row["r"].tolist() for row in run(records)]
    assert found == [[0, 2, 4], [2] * 5] * 2 + [[14, 16]]


def test_an_array_is_sent_if_it_is_named(load):
    with load("{a: {dark: a.png}}").open(device="cpu", send=["dark"]) as run:
        rows = run.columns({"data": noise((2, *SHAPE)), "stream": ["a", "z"]})
    assert np.array_equal(rows[0]["dark"], DARKS["a"]) and rows[1]["dark"] is None


def test_only_an_index_goes_up_and_no_reader_copies_it(load):
    pipeline = load("{a: {dark: a.png}}", "steps: [expr: data - dark, expr: data + dark]\n")
    route, values = route_of(pipeline, caller(None)), StreamValues(pipeline.streams)
    columns = sample_columns(caller_input(pipeline), route, Tensor.of("u1", *SHAPE), {}, values)
    text = " ".join(" ".join(describe(route, columns, source=False, bare=())).split())
    assert "dark uint8[37, 150], kept on the device" in text
    assert text.count("launches") == 1 and "up, per row 5.42 KiB" in text


async def test_a_reload_reads_the_files_again(load, tmp_path, device):
    pipeline, frame = load("{'*': {dark: b.npy}}", f"device: {device}\n{LESS}"), noise(SHAPE)
    async with sg.Engine(pipeline) as engine:
        [before] = await engine.process(frame)
        np.save(tmp_path / "b.npy", DARKS["a"])
        await engine.reload(pipeline)
        [after] = await engine.process(frame)
        (tmp_path / "b.npy").unlink()
        with pytest.raises(sg.ConfigError, match="can't read"):
            await engine.reload(pipeline)
    assert np.array_equal(before["less"], frame.astype(int) - DARKS["b"])
    assert np.array_equal(after["less"], frame.astype(int) - DARKS["a"])


def test_a_sparse_matrix_is_no_array(load):
    with (
        load("{'*': {dark: s.npz}}").open(device="cpu") as run,
        pytest.raises(sg.Rejected, match="dark is sparse, so only `@`"),
    ):
        run(noise((3, 3)))


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ("\n  a: {x: a.png}\n  b: {x: no.png}", "a.yaml:4: streams: b: x: can't read .*no.png"),
        ("{a: {x: a.png}, b: {x: 5}}", "b: x: must be an image, .* got 5"),
        ("{a: {x: text.npy}}", "must hold numbers"),
        ("{a: {x: dense.npz}}", "must be a sparse matrix"),
        ("{a: {x: outside.npz}}", "must be a sparse matrix"),
        ("{a: {x: empty.png}}", "neither an image nor"),
    ],
)
def test_mistakes(load, tmp_path, streams, message):
    np.save(tmp_path / "text.npy", ["a"])
    np.savez(tmp_path / "dense.npz", a=[1])
    parts = {"data": [1.0], "indices": [9], "indptr": [0, 1], "shape": (1, 2)}
    np.savez(tmp_path / "outside.npz", format="csr", **parts)
    (tmp_path / "empty.png").touch()
    with pytest.raises(sg.ConfigError, match=message):
        load(streams)


@pytest.mark.parametrize("streams", ["lists/s.csv", "{a: {dark: a.png}, b*: {dark: b.npy}}"])
def test_every_file_that_is_named_is_watched(load, tmp_path, streams):
    np.save(tmp_path / "k.npy", np.ones((3, 3)))
    files = files_of(load(streams, "steps: [convolve: k.npy, flat_field: {dark: c.TIFF}]\n"))
    expected = {"a.png", "b.npy", "c.TIFF", "k.npy", *["s.csv"] * streams.endswith("csv")}
    assert sorted(file.name for file in files) == sorted(expected)


def test_explain_gives_a_list_its_shape(load):
    pose = "[[1, 0, 2], [0, 1, 3]]"
    pipeline = load(f"{{a: {{pose: {pose}}}}}", "steps: [warp: {matrix: {column: pose}}]\n")
    route, values = route_of(pipeline, caller(None)), StreamValues(pipeline.streams)
    columns = sample_columns(caller_input(pipeline), route, Tensor.of("u1", *SHAPE), {}, values)
    text = " ".join(" ".join(describe(route, columns, source=False, bare=())).split())
    assert "pose float64[2, 3]" in text


def test_bench_leaves_coordinates_and_the_values_of_streams_to_the_pipeline(load):
    pipeline, listed = with_values(load("lists/s.csv", "steps: [expr: 'data[y, x] - dark + z']\n"))
    frames = [noise(SHAPE)]
    sent = make_load(route_of(pipeline, caller(None)), Records(), frames, {}, 2, 1, listed)
    assert sent.fields == {"z": 1}
    with pipeline.open(device="cpu") as run:
        [row] = run(frames[0], stream=sent.streams[1], z=1)
    assert np.array_equal(row["data"], frames[0].astype(int) - DARKS["a"] + 1)


@pytest.mark.parametrize(
    "steps",
    [
        [{"expr": "change = bincount(rings, data) - previous(bincount(rings, data))"}],
        [{"expr": "change = previous(wide @ ravel(data))"}],
        [{"expr": "sums = bincount(rings, data)"}, {"ewma": {"alpha": 0.5, "into": "change"}}],
        [{"background": {"when": "len(bincount(rings)) == 7", "into": "change"}}],
    ],
)
async def test_state_that_files_shape_comes_back_from_a_checkpoint(steps, tmp_path, caplog):
    sparse.save_npz(tmp_path / "wide.npz", sparse.eye_array(500_000, 37 * 150, format="csr"))
    rings = (noise(SHAPE, "float32") * 6).round()
    streams = {"*": {"rings": rings, "wide": tmp_path / "wide.npz"}}
    frames, found = noise((2, *SHAPE), seed=5), []
    pipeline = sg.Pipeline(steps=steps, streams=streams, state={"path": tmp_path / "state"})
    for frame in frames:
        async with sg.Engine(pipeline, device="cpu") as engine:
            found += await engine.process(frame)
    with pipeline.open(device="cpu") as run:
        expected = [row for frame in frames for row in run(frame)]
    assert expected[1]["change"].any() and "left out" not in caplog.text
    assert np.array_equal(found[1]["change"], expected[1]["change"])


def test_a_checkpoint_keeps_all_of_a_type():
    type = Tensor(np.dtype("f4"), (4, 6, 3), "hsv", Axis(8.0), Viewport(6, 4, 12, 9, 0.5, 0.4, 1))
    assert _from_json(json.loads(json.dumps(_to_json(type)))) == type
