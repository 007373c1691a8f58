"""Image files through the daemon: every kind decodes, a bad one fails alone, and JPEG goes out."""

import base64
import io
import json

import cv2
import imagezmq
import numpy as np
import pytest
import zmq
from PIL import Image

from streamgpu.backends.cuda import nvjpeg
from tests import standin
from tests.daemon.rig import PATIENCE, Rows, recipe, repeating, running, until
from tests.steps.test_jpeg import GRAY, PHOTO, error, opened


def saved(mode, kind, pixels=PHOTO, **options):
    file = io.BytesIO()
    Image.fromarray(pixels[..., ::-1]).convert(mode).save(file, kind, **options)
    return file.getvalue()


def sampled(name):
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}")
    return cv2.imencode(".jpg", PHOTO, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])[1].tobytes()


def without_tables(file):
    """As a webcam's MJPEG has it."""
    return file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]


def by_opencv(file):
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)


PLAIN = saved("RGB", "JPEG", quality=85)
JPEGS = {
    **{name: sampled(name) for name in ("420", "422", "440", "444", "411")},
    "gray": saved("L", "JPEG"),
    "optimised": saved("RGB", "JPEG", optimize=True),
    "restarts": saved("RGB", "JPEG", restart_marker_rows=1),
    "progressive": saved("RGB", "JPEG", progressive=True),
    "cmyk": saved("CMYK", "JPEG"),
    "rgb": saved("RGB", "JPEG", keep_rgb=True),
    "no tables": without_tables(PLAIN),
    "padded": PLAIN + bytes(100),
    "one pixel": saved("RGB", "JPEG", PHOTO[:1, :1]),
    "sliver": saved("RGB", "JPEG", PHOTO[:5]),
}
PNGS = {
    **{mode: saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    "keyed palette": saved("P", "PNG", transparency=0),
    "keyed colour": saved("RGB", "PNG", transparency=(0, 0, 0)),
    "keyed gray": saved("L", "PNG", transparency=0),
    "16 bits": cv2.imencode(".png", PHOTO.astype("u2") * 257)[1].tobytes(),
}
# The header is sound, and the tables that the pixels need are not.
DAMAGED = PLAIN.replace(b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\xff\xff", 1)


async def decoded(files, device, address, peer, steps=(), **settings):
    """Each file's pixels by its place in the list, and the ledger."""
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at, **settings}]
    async with running(device=device, inputs=inputs, steps=steps, outputs=[rows.output]) as engine:
        sender = peer(zmq.PUSH, at)
        for file in files:
            sender.send(file)
        await until(lambda: engine.stats()["received"] == len(files))
    return dict(zip(rows.of("seq"), rows.of("data"), strict=True)), engine.stats()


@pytest.mark.parametrize("decode", ["auto", "cpu"])
async def test_every_kind_of_file_is_decoded(decode, device, real_gpu, address, peer):
    files = JPEGS | PNGS
    found, _ = await decoded(files.values(), device, address, peer, decode=decode)
    is_exact = decode == "cpu" or device == "cpu" or not real_gpu
    errors = {name: error(found[i], by_opencv(files[name])) for i, name in enumerate(files)}
    allowed = {name: 0 if is_exact or name in PNGS else 1.5 for name in files}
    assert all(errors[name] <= allowed[name] for name in files), errors


async def test_a_bad_file_fails_alone_and_changes_no_other(device, address, peer, caplog):
    assert by_opencv(DAMAGED) is None
    files = [DAMAGED if i % 7 == 3 else PLAIN for i in range(40)]
    found, stats = await decoded(files, device, address, peer, [{"expr": "255 - data"}])
    assert sorted(found) == [i for i in range(40) if i % 7 != 3]
    assert all(np.array_equal(image, found[0]) for image in found.values())
    assert error(255 - found[0], by_opencv(PLAIN)) < 1.5
    assert stats["reasons"] == {"rejected": {"undecodable": 6}}
    assert "the JPEG image is damaged" in caplog.text


async def test_files_with_random_damage_never_stop_the_good_ones(device, address, peer):
    random, files = np.random.default_rng(0), []
    for reach in [700, len(PLAIN)] * 60:
        spoiled = np.frombuffer(PLAIN, np.uint8).copy()
        spoiled[random.integers(3, reach - 2, 3)] = random.integers(0, 256, 3)
        files += [spoiled.tobytes(), PLAIN]
    steps = [{"crop": {"width": 64, "height": 64}}]
    found, stats = await decoded(files, device, address, peer, steps)
    assert not stats["failed"]
    good = [image for image in found.values() if np.array_equal(image, found[max(found)])]
    assert len(good) >= 120 and error(good[0], by_opencv(PLAIN)[:64, :64]) < 1.5


@pytest.mark.standin
@pytest.mark.parametrize("has_engines", [True, False])
async def test_only_plain_files_go_to_the_gpu_and_it_is_left_clean(
    has_engines, address, peer, monkeypatch
):
    gpu = standin.device
    monkeypatch.setattr(gpu, "has_jpeg_engines", has_engines)
    gpu.jpeg_batches.clear()
    files = [PLAIN, JPEGS["progressive"], JPEGS["rgb"], JPEGS["no tables"], PNGS["RGB"]] * 8
    await decoded(files, "cuda", address, peer, ["gray"])
    await decoded(files, "cuda", address, peer, ["gray"], decode="cpu")
    assert sum(gpu.jpeg_batches) == 8
    assert not gpu.jpeg_handles


async def test_without_nvjpeg_the_cpu_steps_in_and_the_log_says_so(
    address, peer, monkeypatch, caplog
):
    def missing(**_):
        raise OSError("libnvjpeg.so.13: no such file")

    monkeypatch.setattr(nvjpeg, "library", missing)
    found, _ = await decoded([PLAIN], "cuda", address, peer, [{"encode": {"into": "data"}}])
    assert error(opened(found[0]), PHOTO) < 4
    assert "nvidia-nvjpeg" in caplog.text


@pytest.mark.parametrize(
    ("output", "expected"),
    [({}, GRAY), ({"send": "data"}, PHOTO), ({"steps": [{"encode": 95}]}, GRAY)],
)
async def test_the_format_jpeg_sends_bare_files(output, expected, device, address, peer):
    at = address()
    outputs = [{"socket": "push", "bind": at, "format": "jpeg", **output}]
    async with running(device=device, steps=[{"gray": {"into": "pale"}}], outputs=outputs) as e:
        reader = peer(zmq.PULL, at)
        await e.process(PHOTO)
        [file] = reader.recv_multipart()
    assert error(opened(file), expected) < 3


async def test_base64_goes_from_a_camera_that_connects_to_a_viewer_that_binds(
    device, address, peer
):
    into, at = address(), address()
    viewer, camera = peer(zmq.SUB, at, bind=True), peer(zmq.PUB, into)
    ends = {"inputs": [{"socket": "sub", "bind": into}]}
    ends["outputs"] = [{"socket": "pub", "connect": at, "format": "base64"}]
    text = base64.b64encode(cv2.imencode(".jpg", PHOTO)[1])
    async with running(device=device, steps=["gray"], **ends):
        with repeating(lambda _: camera.send(text), 0.05):
            shown = viewer.recv_string()
    assert not viewer.rcvmore
    assert error(opened(base64.b64decode(shown, validate=True)), GRAY) < 3


async def test_an_alert_and_its_snapshot_leave_as_one_json_message(device, address, peer):
    at = address()
    steps = [{"stats": "mean"}, {"encode": {"column": "data", "into": "snapshot"}}]
    inputs, outputs = [{"socket": "rep", "bind": at}], [{"socket": "reply", "format": "json"}]
    async with running(device=device, inputs=inputs, steps=steps, outputs=outputs):
        client = peer(zmq.REQ, at)
        client.send_multipart(recipe(PHOTO))
        [alert] = json.loads(client.recv_multipart()[-1])
    assert alert["data_mean"] == pytest.approx(PHOTO.mean())
    assert error(opened(base64.b64decode(alert["snapshot"])), PHOTO) < 3


async def test_an_image_hub_reads_encoded_frames_as_jpeg(address, keep):
    at = address()
    hub = keep(imagezmq.ImageHub(at))
    hub.zmq_socket.rcvtimeo = PATIENCE * 1000
    outputs = [{"socket": "req", "connect": at, "format": "imagezmq"}]
    async with running(steps=["encode"], outputs=outputs) as engine:
        await engine.process(PHOTO, stream="door")
        name, file = hub.recv_jpg()
        hub.send_reply()
    assert name == "door"
    assert error(opened(bytes(file)), PHOTO) < 3
