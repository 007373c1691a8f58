"""Runs steps on chosen batches, and makes the images to run them on."""

import numpy as np

import streamgpu as sg


def open_steps(steps, device, send=None, **settings):
    return sg.Pipeline(steps=steps, **settings).open(device=device, send=send)


def run_once(steps, data, device, send=None):
    with open_steps(steps, device, send) as run:
        [row] = run(data)
    return row


def run_as_batches(steps, frames, streams, sizes, device, send=None):
    """The rows for frames of one shape, which the back end gets in batches of these sizes."""
    rows, start = [], 0
    with open_steps(steps, device, send) as run:
        for size in sizes:
            chosen = slice(start, start + size)
            rows += run.columns({"data": np.stack(frames[chosen]), "stream": streams[chosen]})
            start += size
    assert start == len(frames)
    return rows


def span(dtype):
    return 1.0 if np.dtype(dtype).kind == "f" else float(np.iinfo(dtype).max)


def noise(shape, dtype="uint8", seed=0):
    """Values over the type's whole range, with both of its ends."""
    values = np.random.default_rng(seed).random(shape)
    return (np.clip(values * 1.2 - 0.1, 0, 1) * span(dtype)).astype(dtype)
