"""A detector binds PUSH, and sends series of frames."""

import json
import zipfile
from contextlib import asynccontextmanager

import cbor2
import cv2
import msgpack_numpy
import numpy as np
import pytest
import zmq

import streamgpu as sg
from benchmarks.harness import ROOT
from streamgpu.backends.cpu import CpuBackend
from streamgpu.compiler.plan import make_plan
from streamgpu.engine.config.outline import route_of
from streamgpu.engine.config.sections import shares
from streamgpu.engine.job import Source
from streamgpu.engine.offline import Offline
from streamgpu.engine.saving.snapshot import count_sources, restore_snapshot, take_snapshot
from streamgpu.model.image_file import ImageFile
from streamgpu.model.schema import Tensor
from streamgpu.service.live import Live
from streamgpu.wire import Decoder
from tests.daemon.queues import Queued, job, labels
from tests.daemon.rig import Rows, repeating, running, until
from tests.daemon.test_dead_letters import letters
from tests.wire.detector import V1, V2, array, compressed, counts

FRAME = counts()
SUMMED = [{"window": {"rows": 100, "compute": ["sum"]}}]


@pytest.fixture
def detector(address, peer):
    """Gives the engine, its rows, and a function that sends messages."""

    @asynccontextmanager
    async def detector(send=None, **config):
        at, rows = address(), Rows()
        socket = peer(zmq.PUSH, at, bind=True)
        inputs, output = [{"socket": "pull", "connect": at}], rows.output | {"send": send}
        async with running(inputs=inputs, outputs=[output], **config) as engine:
            yield engine, rows, lambda *messages: list(map(socket.send_multipart, messages))

    return detector


@pytest.fixture
def on_cpu(monkeypatch):
    """The kinds of the files that the CPU has decoded."""
    kinds, pixels = [], ImageFile.pixels
    monkeypatch.setattr(ImageFile, "pixels", lambda file: kinds.append(file.kind) or pixels(file))
    return kinds


def flat(value):
    return np.full((4, 8), value, "u2")


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
@pytest.mark.parametrize("kind", ["bslz4", "lz4"])
async def test_frames_decompress_exactly(detector, device, on_cpu, kind, dtype):
    shape, random = (67, 131), np.random.default_rng(1)
    noise = random.integers(0, np.iinfo(dtype).max, shape, dtype)
    periodic = [np.resize(noise[0, :period], shape) for period in (1, 3, 31, 33, 100)]
    frames = [noise, *periodic, counts(1, shape, dtype), counts(2, shape, dtype, mean=0.002)]
    blocks = [8192, 8192, 8192, 8192, 4096, 8192, 256, 8192]
    arrays = [array(frame, kind, block) for frame, block in zip(frames, blocks, strict=True)]
    async with detector(device=device) as (_, rows, send):
        send(V2.start(1), *(V2.image(1, n, {"a": each}) for n, each in enumerate(arrays)))
        await rows.reach(len(frames))
    np.testing.assert_array_equal(rows.of("data"), frames, strict=True)
    assert not (device == "cuda" and on_cpu)


async def test_large_blocks_go_by_the_cpu(detector, device, on_cpu):
    frame = counts(shape=(100, 100))
    async with detector(device=device) as (_, rows, send):
        send(V2.image(1, 0, {"a": array(frame, "lz4", 1 << 30)}), V1.image(1, 1, frame, "bare lz4"))
        await rows.reach(2)
    np.testing.assert_array_equal(rows.of("data"), [frame, frame])
    assert sorted(on_cpu) == ["bare lz4", "lz4"]  # as two slots work side by side


@pytest.mark.parametrize("kind", ["bslz4", "lz4"])
async def test_a_damaged_frame_costs_only_itself(detector, device, kind):
    """Where damage leaves valid blocks, the back ends must agree on the wrong pixels."""
    whole, random = compressed(FRAME, kind, 512), np.random.default_rng(2)
    payloads = [whole[:-9], whole[:20]]
    for at in random.integers(12, len(whole), 60).tolist():
        payloads += whole, whole[:at] + random.bytes(1) + whole[at + 1 :]
    sent = [V2.image(1, n, {"a": array(FRAME, kind, payload=p)}) for n, p in enumerate(payloads)]
    expected = {}
    for number, parts in enumerate(sent):
        try:
            expected[number] = Decoder().decode(parts).batch.columns["data"].values[0]
        except sg.Rejected:
            assert payloads[number] != whole
    async with detector(device=device) as (engine, rows, send):
        send(*sent)
        await until(lambda: len(rows) + engine.stats()["rejected"] == len(sent))
    assert 10 < engine.stats()["rejected"] == len(sent) - len(expected)
    np.testing.assert_equal(dict(zip(rows.of("seq"), rows.of("data"), strict=True)), expected)


async def test_the_captured_frames_have_their_known_sums(detector, device, real_gpu, data, on_cpu):
    if device == "cuda" and not real_gpu:
        pytest.skip("the stand-in takes minutes for 18 million pixels")
    v2 = [[(data / f"dectris/{name}.cbor").read_bytes()] for name in ("start", "image", "end")]
    payload = (data / "dectris/v1_frame_bs16-lz4.bin").read_bytes()
    v1 = V1.image(2, 0, np.empty((4362, 4148), "u2"), payload=payload)
    steps = [{"stats": {"ignore": 65535}}, {"expr": "blind = count_nonzero(data == 65535)"}]
    async with detector(device=device, steps=steps) as (_, rows, send):
        send(*v2, V1.start(2), v1, V1.end(2))
        await rows.reach(2)
    got = [(row["blind"], row["data_sum"], row["data_max"]) for row in rows]
    assert got == [(1_253_075, 13_712, 6504), (1_253_074, 9876, 6416)]
    assert not (device == "cuda" and on_cpu)


@pytest.mark.parametrize("version", [V1, V2])
async def test_a_series_ends_at_its_end_or_at_the_next(detector, device, version):
    def frames(series, *values):
        return [version.image(series, n, flat(value)) for n, value in enumerate(values)]

    async with detector(device=device, steps=SUMMED) as (engine, rows, send):
        send(version.start(1), *frames(1, 1, 2), version.end(1))
        await rows.reach(1)
        send(version.start(2), *frames(2, 10, 20), version.start(2), *frames(2, 100))
        send(*frames(3, 1000, 2000), version.end(3), version.end(3))
        await rows.reach(4)
    assert [total[0, 0] for total in rows.of("data_sum")] == [3, 30, 100, 3000]
    assert (engine.stats()["received"], engine.stats()["missed"]) == (7, 0)


async def test_many_short_series_never_mix(detector, device):
    steps = [{"expr": "level = max(data)"}, {"expr": "before = previous(level)"}]
    async with detector(device=device, steps=steps) as (_, rows, send):
        for series in range(60):
            send(V2.start(series), *(V2.image(series, n, flat(n)) for n in range(series % 4)))
        await rows.reach(90)
    assert rows.of("before") == [n - 1 if n else None for s in range(60) for n in range(s % 4)]
    assert not any(rows.of("gap"))


async def test_other_streams_keep_their_state(detector):
    async with detector(steps=SUMMED) as (engine, rows, send):
        await engine.process(flat(5), stream="other")
        send(V2.image(1, 0, flat(1)), V2.end(1))
        await rows.reach(1)
        await engine.process(flat(6), stream="other")
    assert [total[0, 0] for total in rows.of("data_sum")] == [1, 11]


def test_a_dropped_frame_still_ends_its_series():
    batcher, source = Queued(), Source("a", drops=True)
    batcher.put(job(source, 0))
    batcher.end(source, {"a"})
    batcher.clock.now = 5
    batcher.put(job(source, 1))
    assert (batcher.ended, labels(source.queue)) == ({"a": 0}, "a1!")


def test_a_cut_waits_only_for_the_ends_before_it():
    """Or else a backlog of short series would hold up every checkpoint."""
    batcher, source = Queued(), Source("a")
    for era in 0, 1:
        batcher.era = era
        batcher.put(job(source, era))
        batcher.end(source, {"a"})
    assert (batcher.next(), batcher.has_older(1)) == ("a0", True)
    batcher.ended.clear()
    assert (batcher.next(), batcher.has_older(1), batcher.has_older(2)) == ("a1", False, True)


async def test_a_lost_frame_is_a_gap(detector):
    async with detector() as (engine, rows, send):
        send(V1.start(1), *(V1.image(1, number, FRAME) for number in (0, 1, 4)))
        await rows.reach(3)
    assert (rows.of("gap"), engine.stats()["missed"]) == ([False, False, True], 2)


async def test_the_first_frames_can_be_lost_too(detector):
    async with detector() as (engine, rows, send):
        send(V2.image(1, 7, FRAME), V2.start(2), V2.image(2, 3, FRAME))
        await rows.reach(2)
    assert (rows.of("gap"), engine.stats()["missed"]) == ([False, True], 3)


@pytest.mark.parametrize("steps", [[], [{"expr": "marked = gap"}]])
async def test_a_lost_frame_is_a_gap_in_each_channel(detector, steps):
    channels = dict.fromkeys(["low", "high"], array(FRAME))
    async with detector(steps=steps) as (engine, rows, send):
        send(V2.start(1), *(V2.image(1, number, channels) for number in (0, 1, 4, 5)))
        await rows.reach(8)
    assert rows.of("marked" if steps else "gap") == [False] * 4 + [True] * 2 + [False] * 2
    assert engine.stats()["missed"] == 4


async def test_a_rejected_frame_is_not_also_missed(detector):
    async with detector(steps=[{"expr": "data[0, 20]"}]) as (engine, rows, send):
        send(V2.start(1), *(V2.image(1, n, f) for n, f in enumerate([FRAME, flat(1), FRAME])))
        await rows.reach(2)
    assert rows.of("gap") == [False, True]
    assert (engine.stats()["rejected"], engine.stats()["missed"]) == (1, 0)


async def test_start_values_keep_one_order(detector):
    names = [f"value_{letter}" for letter in "abcdefgh"]
    async with detector(names) as (_, rows, send):
        send(V2.start(1, **dict.fromkeys(names, 1.0)), V2.image(1, 0, FRAME))
        await rows.reach(1)
    assert [name for name in rows[0] if name in names] == names


async def test_a_value_that_a_channel_lacks_is_null(detector):
    channels = dict.fromkeys(["low", "difference"], array(FRAME))
    async with detector(steps=[{"expr": "kev = threshold_energy / 1000"}]) as (_, rows, send):
        send(V2.start(1, threshold_energy={"low": 6000.0}), V2.image(1, 0, channels))
        await rows.reach(2)
    assert rows.of("kev") == [6, None]


async def test_each_channel_can_have_files_of_its_own(address, peer):
    at, rows = address(), Rows()
    socket, inputs = peer(zmq.PUSH, at, bind=True), [{"socket": "pull", "connect": at}]
    streams = {"*/low": {"dark": flat(1)}, "*/high": {"dark": flat(2)}, "*/odd": {"dark": FRAME}}
    steps, channels = [{"expr": "data - dark"}], ["low", "odd", "high"]
    async with running(inputs=inputs, streams=streams, steps=steps, outputs=[rows.output]):
        socket.send_multipart(V2.image(1, 0, dict.fromkeys(channels, array(flat(10)))))
        await rows.reach(2)
    assert {row["channel"]: row["data"][0, 0] for row in rows} == {"low": 9, "high": 8}


async def test_a_misspelt_value_is_suggested(detector, caplog):
    async with detector(steps=[{"expr": "left = beam_centre_x"}]) as (engine, _, send):
        send(V2.start(1, beam_center_x=1.0), V2.image(1, 0, FRAME))
        await until(lambda: engine.stats()["rejected"])
    assert "no column 'beam_centre_x'; did you mean 'beam_center_x'?" in caplog.text


async def test_start_values_are_columns_for_each_channel(detector, device):
    masks = {"low": FRAME % 2, "high": FRAME % 3}
    values = {
        "pixel_mask": {name: array(mask.astype("u4")) for name, mask in masks.items()},
        "threshold_energy": {"low": 6000.0, "high": 9000},
        "goniometer": {"omega": {"start": 10, "increment": 0.5}},
        "sensor_material": "Si",
    }
    steps = [
        {"expr": "angle = goniometer_omega_start + seq * goniometer_omega_increment"},
        {"expr": "total = sum(data * (pixel_mask == 0))"},
    ]
    send = ["angle", "total", "threshold_energy", "sensor_material"]
    async with detector(send, device=device, steps=steps) as (_, rows, send_each):
        send_each(V2.start(1, **values), V2.image(1, 3, dict.fromkeys(masks, array(FRAME))))
        await rows.reach(2)
    assert {row["stream"].rpartition("/")[2]: [row[name] for name in send] for row in rows} == {
        name: [11.5, FRAME[mask == 0].sum(), values["threshold_energy"][name], "Si"]
        for name, mask in masks.items()
    }


async def test_a_missed_or_damaged_start_is_named(detector, caplog, tmp_path):
    steps, box = [{"expr": "data * flatfield"}], {"path": tmp_path / "letters"}
    damaged = cbor2.CBORTag(40, [FRAME.shape, cbor2.CBORTag(85, b"")])
    async with detector(steps=steps, dead_letters=box) as (engine, rows, send):
        send(first := V2.image(1, 8, FRAME))
        send(V2.start(2, flatfield={"threshold_1": damaged}), V2.image(2, 0, FRAME))
        send(V1.start(3, flatfield=2), V1.image(3, 0, FRAME // 2))
        await rows.reach(1)
    np.testing.assert_array_equal(rows[0]["data"], FRAME // 2 * 2)
    assert engine.stats()["rejected"] == 2
    assert "is in series 1, whose start didn't come here" in caplog.text
    assert "no column 'flatfield'; its series' start didn't come here" in caplog.text
    assert "the series' `flatfield_threshold_1` can't be read" in caplog.text
    assert letters(box["path"])[0]["parts"] == first


async def test_each_frame_that_a_damaged_start_costs_is_a_dead_letter(detector, tmp_path):
    box, damaged = {"path": tmp_path / "letters"}, cbor2.CBORTag(85, b"odd")
    sent = [V2.image(1, number, FRAME) for number in range(40)]
    async with detector(steps=[{"expr": "data * gain"}], dead_letters=box) as (engine, _, send):
        send(V2.start(1, gain=damaged), *sent)
        await until(lambda: engine.stats()["rejected"] == len(sent))
    assert [letter["parts"] for letter in letters(box["path"])] == sent


async def test_a_rejected_image_is_one_dead_letter_for_all_its_channels(detector, tmp_path):
    box, sent = {"path": tmp_path / "letters"}, V2.image(1, 0, dict.fromkeys("ab", array(FRAME)))
    async with detector(steps=[{"expr": "data * gain"}], dead_letters=box) as (engine, _, send):
        send(sent)
        await until(lambda: engine.stats()["rejected"] == 2)
    assert [letter["parts"] for letter in letters(box["path"])] == [sent]


async def test_a_start_is_saved_while_the_detector_awaits_its_trigger(detector, tmp_path):
    def saved():
        with zipfile.ZipFile(state["path"]) as file:
            return file.read("manifest.json")

    state = {"path": tmp_path / "state", "every": 0.01}
    async with detector(state=state) as (_, _, send):
        await until(state["path"].exists)
        send(V2.start(1, sample="lysozyme"))
        await until(lambda: b"lysozyme" in saved())


async def test_a_series_goes_on_after_a_restart(address, peer, tmp_path):
    at, rows = address(), Rows()
    steps = [{"expr": "data * gain"}, *SUMMED]
    config = {"inputs": [{"socket": "pull", "bind": at}], "state": {"path": tmp_path / "state"}}
    runs = [V1.start(1, gain=3), V1.image(1, 0, flat(1))], [V1.image(1, 1, flat(2)), V1.end(1)]
    for number, messages in enumerate(runs):
        async with running(**config, steps=steps, outputs=[rows.output]) as engine:
            list(map(peer(zmq.PUSH, at).send_multipart, messages))
            await until(lambda: engine.stats()["aggregated"] and len(rows) == number)  # noqa: B023
    assert [total[0, 0] for total in rows.of("data_sum")] == [9]


@pytest.mark.parametrize("is_armed", [False, True])
def test_a_checkpoint_between_series_lets_none_mix(is_armed):
    """Frames go on running between a checkpoint's cut and its copy of the state."""

    def receive(run, *messages):
        for parts in messages:
            run.receive(parts, 1, "detector")

    pipeline, start = sg.Pipeline(steps=SUMMED), [V2.start(2)]
    with Offline(pipeline, None, "cpu") as before, Offline(pipeline, None, "cpu") as after:
        receive(before, V2.image(1, 0, flat(1)), V2.end(1), *start * is_armed)
        cut = json.loads(json.dumps(count_sources(before._core)))
        receive(before, *start * (not is_armed), V2.image(2, 0, flat(10)))
        manifest, parts = take_snapshot(before._core, {})
        restore_snapshot(after._core, {}, cut | manifest, parts, has_gap=True)
        receive(after, V2.start(3), V2.image(3, 0, flat(100)), V2.end(3))
        rows = [row for batch in after.take_batches() for row in batch.to_rows()]
    assert [row["data_sum"][0, 0] for row in rows] == [10, 100]


async def test_the_detector_config(device, address, peer, tmp_path, monkeypatch):
    random, shape = np.random.default_rng(3), (48, 64)
    dark, gain = random.integers(0, 3, shape), random.uniform(0.8, 1.2, shape)
    np.save(tmp_path / "dark.npy", dark)
    np.save(tmp_path / "flat.npy", dark + 1000 * gain)
    ends = {name: address() for name in ("INPUT", "PROFILES", "HITS")}
    for name, value in (
        ends | {"DARK": tmp_path / "dark.npy", "FLAT": tmp_path / "flat.npy"}
    ).items():
        monkeypatch.setenv(f"DETECTOR_{name}", str(value))
    frames = (random.poisson(2, (2, *shape)) + dark).astype("u2")
    frames[:, 20:23] = 65535
    frames[1, 5:9, 40:44] = 500
    socket = peer(zmq.PUSH, ends["INPUT"], bind=True)
    profiles, hits = peer(zmq.SUB, ends["PROFILES"]), peer(zmq.SUB, ends["HITS"])

    def send_series(series):
        socket.send_multipart(V2.start(series, beam_center_x=30.3, beam_center_y=25.6))
        for number, frame in enumerate(frames):
            socket.send_multipart(V2.image(series, number, frame))

    async with sg.Engine(sg.Pipeline.load(ROOT / "configs/detector.yaml"), device=device):
        with repeating(send_series, pause=0.5):  # as a subscriber misses what it is late for
            await until(lambda: profiles.poll(0) and hits.poll(0))
            got = {}
            while len(got) < len(frames):
                row = msgpack_numpy.unpackb(profiles.recv_multipart()[-1])
                got[row["seq"]] = row["profile"]
        hit = json.loads(hits.recv_multipart()[-1])

    y, x = np.indices(shape)
    rings = np.hypot(x - 30.3, y - 25.6) // 4
    for number, frame in enumerate(frames):
        corrected, has_data = (frame - dark) * gain.mean() / gain, frame != 65535
        means = [corrected[(rings == ring) & has_data].mean() for ring in range(10)]
        np.testing.assert_allclose(got[number][:10], means, rtol=1e-5)
    [spot] = hit["spots"]
    assert (hit["seq"], hit["bright"], spot["x"], spot["y"], spot["area"]) == (1, 16, 40, 5, 16)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_the_detector_config_has_room_for_the_largest_frames(dtype):
    pipeline = sg.Pipeline.load(ROOT / "configs/detector.yaml")
    centre = [(f"beam_center_{axis}", Tensor(np.dtype(float), ()), False) for axis in "xy"]
    frame = "data", Tensor(np.dtype(dtype), (4362, 4148)), False
    plan = make_plan(
        route_of(pipeline), (frame, ("seq", Tensor(np.dtype(int), ()), False), *centre)
    )
    assert CpuBackend(shares(pipeline.limits).backend).prepare(plan, ()).max_rows == 1


async def test_the_live_page_shows_counts_beside_pixels_without_data(detector):
    frame = np.zeros((40, 640), "u2")
    frame[:, 200:400], frame[:, 400:] = 9, 65535
    async with detector(steps=[{"stats": "max"}]) as (engine, _, send):
        (live := Live(engine._assembly)).look()
        await until(lambda: send(V2.image(1, 0, frame)) and live.look()["streams"])
        picture = live.picture(live.look()["streams"][0]["key"], "data")
    shown = cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert shown[20, [100, 300, 500]].tolist() == [0, 255, 255]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_the_detector_config_needs_no_files_at_any_depth(device, dtype):
    frame = flat(30).astype(dtype)
    frame[0] = np.iinfo(dtype).max
    with sg.Pipeline.load(ROOT / "configs/detector.yaml").open(device=device) as run:
        [row] = run(frame, beam_center_x=0, beam_center_y=0)
    assert row["bright"] == 24


async def test_a_window_by_series_sums_each(detector):
    steps = [{"window": {"by": "series_id", "compute": "sum"}}]
    async with detector(steps=steps) as (_, rows, send):
        send(V2.start(7), V2.image(7, 0, flat(1)), V2.image(7, 1, flat(2)), V2.end(7))
        await rows.reach(1)
    assert (rows[0]["series_id"], rows[0]["data_sum"][0, 0]) == (7, 3)
