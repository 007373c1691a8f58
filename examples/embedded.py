"""The engine inside your own asyncio program. Calls from all tasks are batched together.

python examples/embedded.py
"""

import asyncio

import numpy as np

import streamgpu as sg

pipeline = sg.Pipeline(steps=[sg.steps.Gray(), sg.steps.Stats(compute="mean", into="brightness")])


async def watch(engine: sg.Engine, camera: str, level: int) -> None:
    readings = []
    for step in range(3):
        frame = np.full((120, 160, 3), level + 10 * step, np.uint8)
        [result] = await engine.process(frame, stream=camera)
        readings.append(result["brightness_mean"])
    print(camera, readings)


async def main() -> None:
    async with sg.Engine(pipeline) as engine:
        await asyncio.gather(watch(engine, "door", 50), watch(engine, "yard", 150))
        try:
            await engine.process(np.zeros(7), stream="broken")
        except sg.Rejected as error:  # a bad input costs only itself
            print("rejected:", error)
    totals = engine.stats()
    print(f"{totals['emitted']} of {totals['received']} frames came out")


asyncio.run(main())
