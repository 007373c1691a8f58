"""GNU Radio at either end: its captured bytes, and where it is installed, running flowgraphs."""

import json
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml
import zmq
from pydantic import ValidationError
from scipy import signal

import streamgpu as sg
from streamgpu.client import Subscriber
from tests.daemon.rig import PATIENCE, Rows, assert_settled, repeating, running, until
from tests.steps.signals import samples
from tests.wire.gnuradio import CAPTURES, RAMP, captured, tagged
from tests.wire.samples import NOON

PYTHON = "/usr/bin/python3"  # Debian's, which its packages are for
SIGNAL = samples(40_000, "complex64")
MARKS = [(0, "rx_rate", 48000.0), (0, "rx_freq", 100e6), (12_345, "rx_freq", 101e6)]


@cache
def is_installed():
    command = PYTHON, "-c", "from gnuradio import zeromq"
    return Path(PYTHON).exists() and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture
def flowgraph(tmp_path):
    """Starts one, and gives a function that waits for its source's samples and tags."""
    if not is_installed():
        pytest.skip("it needs GNU Radio: apt-get install gnuradio")
    started = []

    def flowgraph(signal=SIGNAL, **order):
        if "sink" in order:
            np.save(file := tmp_path / "signal.npy", signal)
            order["sink"]["file"] = str(file)
        command = PYTHON, "-I", CAPTURES.with_name("flowgraph.py"), json.dumps(order)
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

        def heard(process=started[-1]):
            found = json.loads(next(line for line in process.stdout if line.startswith(b"{")))
            got = np.frombuffer(bytes.fromhex(found["samples"]), order["source"]["dtype"])
            return got, list(map(tuple, found["tags"]))

        return heard

    yield flowgraph
    for process in started:
        with process:
            process.kill()


def joined(rows):
    return np.concatenate([row["data"] for row in rows])


async def has_samples(rows, count):
    await until(lambda: sum(map(len, rows.of("data"))) >= count)


async def test_captured_tags_are_columns_and_a_loss_restarts_the_signal(address, peer, device):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at, "dtype": "complex64", "records": {"time": "rx_time"}}]
    steps = [{"expr": "tuned = latest(rx_freq)"}, {"fir": {"column": "data", "cutoff": 100}}]
    async with running(inputs=inputs, steps=steps, outputs=[rows.output], device=device):
        radio = peer(zmq.PUSH, at)
        for parts in *captured("push"), captured("push")[-1]:
            radio.send_multipart(parts)
        await rows.reach(6)
    assert rows.of("tuned") == [100e6] * 2 + [101e6] * 4
    assert rows.of("gap") == [False] * 5 + [True]
    assert [(time - NOON) / 1e6 for time in rows.of("time")[:5]] == [0, 8, 11, 13, 16]
    taps = signal.firwin(101, 100, fs=1000)
    expected = [*signal.lfilter(taps, 1, RAMP), *signal.lfilter(taps, 1, RAMP[16:])]
    np.testing.assert_allclose(joined(rows), expected, atol=1e-6)


async def test_a_message_of_many_rows_waits_for_room_once(address, peer):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at, "dtype": "complex64"}]
    async with running(inputs=inputs, outputs=[rows.output], limits={"memory": "1MiB"}):
        radio = peer(zmq.PUSH, at)
        for first in range(0, 120_000, 40_000):
            radio.send(tagged(first, SIGNAL, *((first + n, "n", n) for n in range(0, 40_000, 999))))
        await rows.reach(3 * 41)
    np.testing.assert_array_equal(joined(rows), np.tile(SIGNAL, 3))
    assert not any(rows.of("gap"))


@pytest.mark.parametrize("tags", [True, False], ids=["tags", "no tags"])
@pytest.mark.parametrize(("block", "socket"), [("push_sink", "pull"), ("rep_sink", "req")])
async def test_a_sink_loses_nothing(flowgraph, address, block, socket, tags):
    at, rows = address(), Rows()
    flowgraph(sink={"block": block, "address": at, "tags": tags, "marks": MARKS})
    inputs = [{"socket": socket, "connect": at, "dtype": "complex64"}]
    async with running(inputs=inputs, outputs=[rows.output]):
        await has_samples(rows, len(SIGNAL))
    np.testing.assert_array_equal(joined(rows), SIGNAL)
    tuned = {row["offset"]: row["rx_freq"] for row in rows if row.get("rx_freq")}
    assert tuned == ({0: 100e6, 12_345: 101e6} if tags else {})
    assert {(row["gap"], row.get("rate")) for row in rows} == {(False, 48000 if tags else None)}


async def test_a_pub_sink_with_a_key_and_vectors(flowgraph, address):
    at, rows, vectors = address(), Rows(), SIGNAL.reshape(-1, 4)
    sink = {"block": "pub_sink", "address": at, "tags": True, "key": "vhf", "vlen": 4}
    flowgraph(sink=sink | {"repeat": True, "marks": [(77, "burst", True)]})
    settings = {"format": "gnuradio", "dtype": "complex64", "channels": 4, "topics": "vhf"}
    inputs = [{"socket": "sub", "connect": at, **settings}]
    async with running(inputs=inputs, outputs=[rows.output]):
        await has_samples(rows, 2 * len(vectors))
    assert set(rows.of("stream")) == {"vhf"}
    assert {row["offset"] % len(vectors) for row in rows if row.get("burst")} == {77}
    for last, row in zip([None, *rows], rows, strict=False):
        places = row["offset"] + np.arange(len(row["data"]))
        np.testing.assert_array_equal(row["data"], vectors.take(places, 0, mode="wrap"))
        assert row["gap"] == bool(last and last["offset"] + len(last["data"]) != row["offset"])


@pytest.mark.parametrize("format", ["gnuradio", "raw"])
@pytest.mark.parametrize(("block", "socket"), [("pull_source", "push"), ("req_source", "rep")])
async def test_a_source_gets_samples_and_tags(flowgraph, address, block, socket, format):
    at, tags = address(), format == "gnuradio"
    source = {"block": block, "address": at, "tags": tags, "dtype": "complex64"}
    heard = flowgraph(source=source | {"count": len(SIGNAL)})
    async with running(outputs=[{"socket": socket, "bind": at, "format": format}]) as engine:
        # The first is more than a source asks for at once.
        await engine.process(SIGNAL[:30_000], rx_freq=100e6, note={"by": ["us", 2**40]})
        await engine.process(SIGNAL[30_000:], rx_freq=None, burst=True)
        got, marks = heard()
    np.testing.assert_array_equal(got, SIGNAL)
    expected = [(0, "note", {"by": ["us", 2**40]}), (0, "rx_freq", 100e6), (30_000, "burst", True)]
    assert sorted(marks) == (expected if tags else [])


@pytest.mark.parametrize("key", ["vhf", ""])
async def test_a_sub_source(flowgraph, address, peer, key):
    into, at = address(), address()
    source = {"block": "sub_source", "address": at, "tags": True, "dtype": "complex64", "key": key}
    heard = flowgraph(source=source | {"count": 48})
    inputs = [{"socket": "pull", "bind": into, "dtype": "complex64"}]
    outputs = [{"socket": "pub", "bind": at, "format": "gnuradio", "topic": bool(key)}]
    async with running(inputs=inputs, outputs=outputs):
        radio, time = peer(zmq.PUSH, into), (0, "rx_time", [1_700_000_000, 0.25])
        with repeating(lambda _: radio.send_multipart([b"vhf", tagged(0, RAMP, time)]), 0.01):
            got, marks = heard()
    np.testing.assert_array_equal(got[:48], np.tile(RAMP, 2))
    assert marks[:2] == [(0, *time[1:]), (24, *time[1:])]


async def test_messages_come_back_from_gnu_radio_as_they_went(flowgraph, address):
    there, back = address(), address()
    flowgraph(echo={"source": there, "sink": back})
    fields = {"text": "é", "big": 2**63, "z": 1j, "nested": {"a": [1, None, -(2**40)]}, "on": True}
    outputs = [{"socket": "push", "bind": there, "format": "pmt"}]
    with Subscriber(back, socket="pull") as echoes:
        async with running(outputs=outputs) as engine:
            await engine.process(fields, stream="a")
            await engine.process(RAMP, stream="a", snr=12.5)
            record, pdu = (echoes.receive(5 * PATIENCE) for _ in range(2))
    assert record.items() >= fields.items()
    assert (pdu["stream"], pdu["snr"], pdu["data"].dtype) == ("a", 12.5, RAMP.dtype)
    np.testing.assert_array_equal(pdu["data"], RAMP)


async def test_rep_passes_over_a_peer_that_has_left(address, peer):
    at = address()
    async with running(outputs=[{"socket": "rep", "bind": at, "format": "raw"}]) as engine:
        with zmq.Context() as context, context.socket(zmq.DEALER) as gone:
            gone.connect(at)
            gone.send_multipart([b"", b"next"])
            await engine.process(RAMP[:1])
            assert gone.poll(1000 * PATIENCE)
            gone.send_multipart([b"", b"next"])
        asker = peer(zmq.REQ, at)
        asker.send(b"next")
        for _ in range(2):  # the daemon may not know yet, and lose one
            await engine.process(RAMP)
        assert asker.recv() == RAMP.tobytes()
        asker.send(b"next")


def test_the_settings_of_samples_are_checked():
    end = {"socket": "pull", "bind": "ipc://a"}
    with pytest.raises(ValidationError, match="`format: gnuradio` needs `dtype`"):
        sg.Input(**end, format="gnuradio")
    with pytest.raises(ValidationError, match="`channels` needs `dtype`"):
        sg.Input(**end, channels=2)


RATE, RETUNE, END = 240_000, 6_000, 18_000
TONE = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(END) / RATE)
STATION = np.exp(2j * np.pi * 75_000 / RATE * TONE.cumsum())
BROADCAST = (STATION * np.where(np.arange(END) < RETUNE, 1e-3, 0.5)).astype(np.complex64)
TUNING = [(0, "rx_freq", 100e6), (RETUNE, "rx_freq", 101e6)]


@pytest.fixture
def radio(address, monkeypatch, pytestconfig):
    """The shipped config, and its addresses."""
    ends = {name: address() for name in ("INPUT", "AUDIO", "EVENTS")}
    for name, at in ends.items():
        monkeypatch.setenv(f"RADIO_{name}", at)
    return pytestconfig.rootpath / "configs/radio.yaml", *ends.values()


def assert_is_the_tone(audio):
    sound = np.where(np.arange(END) < RETUNE, 0, TONE)
    expected = signal.decimate(sound, 5, 100, "fir", zero_phase=False)
    np.testing.assert_allclose(audio, expected, atol=1e-4)


async def test_the_radio_config(radio, device, peer, keep):
    config, at, audio, events = radio
    sink, rows = peer(zmq.PUSH, at, bind=True), []
    sound = keep(Subscriber(audio, socket="pull", dtype="float32"))
    async with sg.Engine(sg.Pipeline.load(config), device=device) as engine:
        stations = peer(zmq.SUB, events)
        sink.send(tagged(0, BROADCAST[:12_000], *TUNING))
        sink.send(tagged(12_000, BROADCAST[12_000:]))
        rows += [sound.receive(5 * PATIENCE) for _ in range(3)]
        # Events from before the subscription are lost, so the station goes and comes again.
        quiet, loud = BROADCAST[:RETUNE], BROADCAST[-RETUNE:]
        with repeating(lambda n: sink.send(tagged(END + n * RETUNE, [quiet, loud][n % 2])), 0.05):
            heard = [json.loads(stations.recv_multipart()[-1]) for _ in range(2)]
    assert_is_the_tone(joined(rows))
    assert [row["frequency"] for row in rows] == [100e6, 101e6, 101e6]
    found = {(event["alert"], event["frequency"], round(event["level"])) for event in heard}
    assert found == {(True, 101e6, -6), (False, 101e6, -60)}
    assert_settled(engine.stats())


async def test_the_radio_config_inside_a_flowgraph(flowgraph, radio, daemon):
    config, at, audio, _ = radio
    receiver = await daemon(yaml.safe_load(config.read_text())).ready()
    sink = {"block": "push_sink", "address": at, "tags": True, "marks": TUNING}
    source = {"block": "pull_source", "address": audio, "tags": True, "dtype": "float32"}
    got, marks = flowgraph(BROADCAST, sink=sink, source=source | {"count": END // 5})()
    assert_is_the_tone(got)
    assert min(at for at, _, frequency in marks if frequency == 101e6) == RETUNE // 5
    receiver.stop()
    assert receiver.totals()["received"] == receiver.totals()["emitted"]
