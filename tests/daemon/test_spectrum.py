"""The shipped spectrum config, from raw samples on a socket to JSON on another."""

import json

import numpy as np
import zmq
from scipy import signal

import streamgpu as sg
from tests.daemon.rig import assert_settled, until
from tests.steps.signals import cut, samples

RATE, CENTER, CHUNK, HOP = 2_048_000, 100_000_000, 66048, 65536


async def test_raw_samples_give_scipys_spectrum_and_its_tones(
    device, address, peer, monkeypatch, pytestconfig
):
    settings = {"INPUT": address(), "OUTPUT": address(), "RATE": RATE, "CENTER": CENTER}
    for name, value in settings.items():
        monkeypatch.setenv(f"SPECTRUM_{name}", str(value))
    pipeline = sg.Pipeline.load(pytestconfig.rootpath / "configs/spectrum.yaml")
    turns = 2j * np.pi * np.arange(20 * HOP) / RATE
    tones = 9 * np.exp(-300e3 * turns) + 3 * np.exp(50e3 * turns)
    x = (tones + samples(len(turns), "complex128")).astype(np.complex64)

    radio, rows, sent = peer(zmq.PUSH, settings["INPUT"], bind=True), [], 0
    async with sg.Engine(pipeline, device=device) as engine:
        results = peer(zmq.SUB, settings["OUTPUT"])
        # Spectra that come before the subscription are lost.
        for made, part in enumerate(np.split(x, range(CHUNK + 99, len(x), HOP)), 1):
            for message in cut(part, 6, seed=made):
                radio.send(message)
                sent += 1
            await until(lambda made=made: engine.stats()["emitted"] == made)
            if results.poll(500):
                rows.append(json.loads(results.recv_multipart()[-1]))
            if len(rows) == 2:
                break

    assert len(rows) == 2
    for row in rows:
        start = row["seq"] * HOP
        options = {"nperseg": 1024, "detrend": False, "return_onesided": False}
        _, power = signal.welch(x[start : start + CHUNK].astype(complex), RATE, **options)
        np.testing.assert_allclose(row["power"], 10 * np.log10(np.fft.fftshift(power)), 0, 1e-3)
        assert [peak["frequency"] - CENTER for peak in row["peaks"]] == [-300e3, 50e3]
        assert not row["gap"]
    stats = engine.stats()
    assert_settled(stats)
    assert stats["aggregated"] == stats["received"] == sent
    assert stats["created"] == stats["emitted"] == made
