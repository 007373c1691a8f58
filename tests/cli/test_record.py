"""`record`, `replay` and `keygen`."""

import json
import signal
import time

import msgpack
import pytest
import zmq
import zmq.auth
from mcap.reader import make_reader

from streamgpu.wire.files.recording import RecordingWriter
from tests.cli.conftest import ANY_PORT, ROOT

FIXTURE = ROOT / "tests/compatibility/recording-1.mcap"
MESSAGES = [[b"oven", b'{"value": 1}'], [b"\xc1 not even a format"], [b"oven", b"", b"\0" * 100]]


@pytest.fixture
def context():
    context = zmq.Context()
    context.linger, context.rcvtimeo = 1000, 30_000
    yield context
    context.destroy()


def bound(context, kind):
    socket = context.socket(kind)
    socket.bind(ANY_PORT)
    return socket, socket.last_endpoint.decode()


def test_a_recording_is_mcap_and_replays_byte_for_byte(start, context, tmp_path):
    publisher, at = bound(context, zmq.XPUB)
    recording = start("record", at, file := tmp_path / "a.mcap", "--count", 3)
    assert publisher.recv() == b"\1"
    began = time.time_ns()
    for parts in MESSAGES:
        publisher.send_multipart(parts)
    assert "recorded 3 messages" in recording.finish()[1]
    with file.open("rb") as opened:
        found = list(make_reader(opened, validate_crcs=True).iter_messages())
    assert [msgpack.unpackb(message.data)["parts"] for *_, message in found] == MESSAGES
    assert all(channel.topic == at and m.log_time >= began for _, channel, m in found)
    assert "never replaced" in start("record", at, file).failure()

    pull, at = bound(context, zmq.PULL)
    start("replay", file, at, "--speed", 0).finish()
    assert [pull.recv_multipart() for _ in MESSAGES] == MESSAGES


def test_a_recording_of_version_1_replays_at_its_own_pace(start, context):
    """Its messages are 0.3 s apart."""
    hub, at = bound(context, zmq.REP)
    replaying = start("replay", FIXTURE, at, "--speed", 2)
    for parts, answer in zip(MESSAGES, [b"OK", b"ERROR: no", b"OK"], strict=True):
        assert hub.recv_multipart() == parts
        hub.send(answer)
    assert "sent 3 messages" in (said := replaying.finish()[1]) and "1 rejected" in said
    assert float(said.split(" in ")[1].split()[0]) >= 0.3


def test_what_a_killed_recorder_had_written_is_kept(start, context, tmp_path):
    push, at = bound(context, zmq.PUSH)
    file = tmp_path / "a.mcap"
    recording = start("record", at, file, "--socket", "pull", "--topic", "ov*")
    recording.expect("reading")
    for name in b"pump", b"oven":
        push.send_multipart([name, b'{"value": 1}'])
    while not file.exists() or b"value" not in file.read_bytes():
        time.sleep(0.02)
    recording.send_signal(signal.SIGKILL)
    out, err = start("replay", file).finish()
    assert json.loads(out)["parts"] == [4, 12] and "cut short or damaged, after 1 message" in err
    assert "is no recording" in start("replay", ROOT / "LICENSE", at).failure()


def test_apply_reads_a_recording_with_its_times(start, tmp_path):
    writer = RecordingWriter((file := tmp_path / "a.mcap").open("wb"))
    for second in 0, 30:
        writer.add((1_800_000_000 + second) * 10**9, "a", [b'{"sensor": "p", "value": 90}'])
    writer.close()
    arguments = ROOT / "configs/sensors.yaml", file, "--output", "alerts", "--device", "cpu"
    row = json.loads(start("apply", *arguments).finish()[0])
    assert (row["stream"], row["time"], row["alert"]) == ("p", 1_800_000_030, True)


def test_keygen_makes_keys_that_the_commands_and_zeromq_take(start, tmp_path):
    hub, camera = tmp_path / "keys/hub", tmp_path / "keys/camera"
    start("keygen", hub, camera).finish()
    public, secret = zmq.auth.load_certificate(f"{hub}.key_secret")
    assert zmq.curve_public(secret) == public == zmq.auth.load_certificate(f"{hub}.key")[0]
    assert "never replaced" in start("keygen", hub).failure()

    keys = "--secret", f"{hub}.key_secret", "--allow", f"{camera}.key"
    tap = start("tap", ANY_PORT, "--bind", "--count", 1, *keys)
    at = tap.expect("reading").split()[1]
    replay = "replay", FIXTURE, at, "--speed", 0, "--secret", f"{camera}.key_secret"
    assert "either --server or --allow" in start(*replay).failure()
    assert "give --socket" in start(*replay, "--server", f"{hub}.key").failure()
    start(*replay, "--server", f"{hub}.key", "--socket", "push")
    assert json.loads(tap.finish()[0])["value"] == 1
