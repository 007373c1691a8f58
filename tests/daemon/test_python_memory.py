"""What a Python input's records hold counts against `limits.memory`."""

import asyncio

import pytest

from tests.daemon.rig import Gate, running, until

TEXT = "x" * 100_000


@pytest.mark.parametrize("value", [TEXT, {"a": [TEXT, None]}], ids=["text", "nested"])
async def test_large_values_hold_a_generator_back(value):
    def records():
        for _ in range(1000):
            yield {"value": value}

    gate, ends = Gate(), {"inputs": [{"python": records}]}
    async with running(**ends, outputs=[{"python": gate}], limits={"memory": "8MiB"}) as engine:
        await until(lambda: engine.stats()["received"])
        await asyncio.sleep(0.5)
        held = engine.stats()["received"]
        gate.set()
        await until(lambda: engine.stats()["emitted"] == 1000)
    assert held * len(TEXT) < 8 << 20
