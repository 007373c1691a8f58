"""Simulated sensors behind one gateway, whose clock runs a minute in each second."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from streamgpu.cli.demo.senders import running
from streamgpu.client import Publisher

CONFIG, ENDS = "sensors.yaml", ("SENSORS_INPUT", "SENSORS_MINUTES", "SENSORS_ALERTS")
NAMES = [f"{kind}-{number}" for number in range(1, 101) for kind in ("oven", "pump")]
FAULTY = NAMES[2], NAMES[5]
_APART, _SPEED = 5, 60  # seconds between a sensor's readings; those that pass in a real one
ABOUT = f"{len(NAMES)} read every {_APART} s, at {_SPEED} times real time"


def readings(start: float) -> Iterator[dict[str, Any]]:
    """One of each sensor, as columns. Two overheat now and then, and any probe may come loose."""
    random = np.random.default_rng(0)
    usual = np.resize([210.0, 55.0], len(NAMES)) + random.uniform(-5, 5, len(NAMES))
    swing = 55 * np.isin(NAMES, FAULTY)
    phases = np.arange(len(NAMES)) / 4
    for seconds in count(0, _APART):
        values = usual + swing * np.maximum(np.sin(seconds / 50 + phases), 0)
        values += random.normal(0, 1, len(NAMES))
        values[random.random(len(NAMES)) < 0.002] = -127
        times = start + seconds + random.uniform(-_APART, 0, len(NAMES))
        yield {"sensor": NAMES, "timestamp": times, "value": values.round(1)}


def sending(address: str) -> AbstractContextManager[None]:
    gateway = partial(Publisher, address, source="gateway", timeout=1, linger=0)
    messages = readings(time.time() // 60 * 60 + _APART)
    return running([(gateway, lambda to: to.send_columns(next(messages)))], _SPEED / _APART)
