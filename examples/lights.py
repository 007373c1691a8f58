"""The input and the output of lights.yaml."""

import numpy as np

NOON = 1_735_732_800


def camera():
    """A frame a second. Someone passes the lens; later the lights go out, and come up slowly."""
    for second, level in enumerate([120, 120, 10, 120, 120, 10, 10, 10, 10, 50, 120]):
        frame = np.full((120, 160, 3), level, np.uint8)
        yield "hall", {"data": frame, "time": NOON + second}


def tell(row):
    second = row["time"] // 10**9 - NOON
    print(f"{second} s: {row['stream']} is {'dark' if row['dark'] else 'light'}")
