"""The input and the outputs of ovens.yaml. The daemon drains and exits when the input ends."""

import sys
from datetime import UTC, datetime

NOON = datetime(2025, 1, 1, 12, tzinfo=UTC).timestamp()


def readings():
    """Two minutes of two ovens. The first overheats, and the second's probe fails once."""
    for second in range(0, 120, 10):
        first, other = 200 + second / 2, -127 if second == 30 else 180
        yield [
            {"sensor": "oven-1", "timestamp": NOON + second, "celsius": first},
            {"sensor": "oven-2", "timestamp": NOON + second, "celsius": other},
        ]


def warn(row):
    show(row, f"is too hot: {row['celsius']:.0f}")


def report(row):
    count, mean, most = row["celsius_count"], row["celsius_mean"], row["celsius_max"]
    show(row, f"{count} readings, mean {mean:.1f}, max {most:.0f}")


def show(row, text):
    time = datetime.fromtimestamp(row["time"] / 1e9, UTC)
    # Each output has its own thread, and print would write the line and its end separately.
    sys.stdout.write(f"{time:%H:%M:%S} {row['stream']} {text}\n")
