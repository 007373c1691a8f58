"""A batch's rows by stream, for the CPU versions of steps with state."""

import numpy as np

from streamgpu.model.schema import Array


class Runs:
    """Lines the rows up so that each stream's are together, oldest first, in a run."""

    def __init__(self, slots: Array) -> None:
        self.order = slots.argsort(kind="stable")
        """The row at each place in the line."""
        lined = slots[self.order]
        edges = np.flatnonzero(np.concatenate(([True], lined[1:] != lined[:-1], [True])))
        self.starts, self.ends = edges[:-1], edges[1:]
        self.lengths = self.ends - self.starts
        self.slots = lined[self.starts]
        """Of each run."""

    def each(self, by_run: Array) -> Array:
        """A run's value at each of its places."""
        return by_run.repeat(self.lengths, axis=0)

    def restore(self, lined: Array) -> Array:
        """From the order of the line to that of the rows."""
        by_row = np.empty_like(lined)
        by_row[self.order] = lined
        return by_row


def spans(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each of them, joined."""
    offsets = starts - (np.cumsum(lengths) - lengths)
    return np.asarray(offsets.repeat(lengths) + np.arange(lengths.sum()))
