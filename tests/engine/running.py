"""Opens a pipeline whose input has these `records` settings."""

import streamgpu as sg


def open_records(steps=(), device="cpu", *, send=None, limits=None, **records):
    source = sg.Input(python=list, records=records)  # `open` reads its settings, and never calls it
    pipeline = sg.Pipeline(inputs=[source], steps=steps, limits=limits or {})
    return pipeline.open(device=device, send=send)


def values(rows, *names):
    """Of one column, or tuples of several."""
    return [row[names[0]] if len(names) == 1 else tuple(row[n] for n in names) for row in rows]
