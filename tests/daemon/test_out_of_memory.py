"""A GPU whose memory another program has taken."""

import asyncio
import gc
from contextlib import contextmanager

import numpy as np
import pytest

import streamgpu as sg
from tests.daemon.rig import running
from tests.standin.device import device as standin

MIB = 1 << 20


@pytest.fixture
def leaving(monkeypatch):
    """Makes the driver refuse larger allocations. Other tests share the GPU, so it isn't filled."""
    import pycuda.driver as driver

    @contextmanager
    def leaving(most):
        allocate = driver.mem_alloc
        with monkeypatch.context() as patch:
            patch.setattr(
                driver, "mem_alloc", lambda size: allocate(size if size <= most else 1 << 44)
            )
            yield

    return leaving


async def test_cuda_batches_shrink_until_they_fit(leaving, caplog):
    records = np.zeros(200_000, [("value", "f8")])
    records["value"] = np.arange(len(records))
    async with running(device="cuda", steps=[{"filter": "value % 50000 == 7"}]) as engine:
        with leaving(MIB // 2):
            results = await asyncio.gather(engine.process(records), engine.process(records))
    assert [[row["value"] for row in rows] for rows in results] == [[7, 50007, 100007, 150007]] * 2
    assert "out of memory, so batches have at most" in caplog.text


@pytest.mark.parametrize(
    ("step", "said"), [({"expr": "data + 1"}, "even one row"), ("background", "of state")]
)
async def test_what_cannot_fit_on_cuda_is_refused_and_served_once_it_can(step, said, leaving):
    image = np.ones((300, 300), np.uint8)
    async with running(device="cuda", steps=[step]) as engine:
        with (
            leaving(100_000 if said == "even one row" else 300_000),
            pytest.raises(sg.Rejected, match=said),
        ):
            await engine.process(image)
        assert len(await engine.process(image)) == 1
    assert engine.stats()["reasons"]["rejected"] == {"memory": 1}


@pytest.fixture
def late_collector():
    """Errors are part of cycles, and so keep what they refer to until the collector comes."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.standin
@pytest.mark.parametrize("most", [100_000, 300_000, 400_000])
async def test_a_refusal_strands_nothing_on_cuda(most, leaving, late_collector):
    before, image = standin.stranded, np.ones((300, 300), np.uint8)
    async with running(device="cuda", steps=["background"]) as engine:
        with leaving(most), pytest.raises(sg.Rejected, match="memory"):
            for stream in range(4):
                await engine.process(image, stream=stream)
        await engine.process(np.ones((900, 900), np.uint8))  # which replaces the slot's blocks
    del engine
    gc.collect()
    assert standin.stranded == before


@pytest.mark.standin
def test_cuda_memory_is_freed_by_whoever_holds_it_last(late_collector):
    from streamgpu.backends.cuda.device import Device

    device, before = Device(0), (standin.stranded, standin.device_bytes)
    with device.current():
        kept = [device.allocate(MIB), device.pinned(MIB)[8:16]]
        device.close()
    kept[1][:] = 7
    assert standin.device_bytes == before[1] + MIB
    kept.clear()
    assert (standin.stranded, standin.device_bytes) == before
