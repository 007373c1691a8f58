import asyncio

import numpy as np
import pytest

from streamgpu.client import AsyncPublisher, AsyncSubscriber

from .conftest import ANY_PORT


@pytest.mark.parametrize(
    ("sends", "receives"), [("push", "pull"), ("pub", "sub"), ("req", "rep"), ("pair", "pair")]
)
async def test_tasks_share_a_publisher(sends, receives):
    async with (
        AsyncPublisher(ANY_PORT, socket=sends, bind=True, timeout=5) as publisher,
        AsyncSubscriber(publisher.address, socket=receives) as subscriber,
        asyncio.TaskGroup() as tasks,
    ):
        if sends == "pub":
            await publisher.wait_for_subscriber(5)
        for number in range(40):
            tasks.create_task(publisher.send(np.full(3, number)))
        tasks.create_task(publisher.send_columns({"data": np.full((1, 3), 40)}))
        numbers = [(await subscriber.receive(5))["data"][0] for _ in range(41)]
        assert (numbers, subscriber.missed) == (list(range(41)), 0)


async def test_timeouts_and_cancellation_lose_nothing():
    async with (
        AsyncSubscriber(ANY_PORT, socket="pull", bind=True) as subscriber,
        AsyncPublisher(subscriber.address) as publisher,
    ):
        with pytest.raises(TimeoutError, match="a message from"):
            await subscriber.receive(0.01)
        waiting = asyncio.create_task(subscriber.receive())
        await asyncio.sleep(0.01)
        waiting.cancel()
        await publisher.send({"a": 1})
        assert await subscriber.receive(5) == {"a": 1}


async def test_closing_ends_iteration():
    async def collect():
        return [row async for row in subscriber]

    async with AsyncSubscriber(ANY_PORT, socket="pull", bind=True) as subscriber:
        collecting = asyncio.create_task(collect())
        await asyncio.sleep(0.01)
    assert await asyncio.wait_for(collecting, 5) == []


async def test_a_busy_subscriber_lets_other_tasks_run():
    async with (
        AsyncSubscriber(ANY_PORT, socket="pull", bind=True) as subscriber,
        AsyncPublisher(subscriber.address) as publisher,
    ):
        await publisher.send([{"a": 1}] * 100)
        await subscriber.receive(5)
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(99):
            await subscriber.receive(0)
        assert other.done()
