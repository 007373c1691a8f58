"""A flowgraph for tests to talk to, run by the Python that has GNU Radio.

Its argument is JSON, with an `echo` of messages, a `sink` to feed, or a `source`, whose first
`count` is printed. It runs until it is killed, or its standard input is closed.
"""

import json
import sys
import time

import numpy as np
import pmt
from gnuradio import blocks, gr, zeromq

TYPES = {"complex64": "c", "float32": "f"}


def make(block, dtype, address, tags, vlen=1, **options):
    return getattr(zeromq, block)(np.dtype(dtype).itemsize, vlen, address, 100, tags, **options)


def feed(graph, file, marks=(), repeat=False, **sink):
    samples, vlen = np.load(file), sink.get("vlen", 1)
    tags = [
        gr.python_to_tag({"offset": at, "key": pmt.intern(key), "value": pmt.to_pmt(value)})
        for at, key, value in marks
    ]
    source = getattr(blocks, f"vector_source_{TYPES[samples.dtype.name]}")
    pace = [blocks.throttle(samples.itemsize * vlen, 100_000)] if repeat else []
    ends = source(samples, repeat, vlen, tags), make(dtype=samples.dtype, **sink)
    graph.connect(ends[0], *pace, ends[1])


def read(graph, count, **source):
    kept = getattr(blocks, f"vector_sink_{TYPES[source['dtype']]}")()
    graph.connect(make(**source), kept)
    graph.start()
    while len(kept.data()) < count:
        time.sleep(0.01)
    tags = [(tag.offset, str(tag.key), pmt.to_python(tag.value)) for tag in kept.tags()]
    return {"samples": np.array(kept.data(), source["dtype"]).tobytes().hex(), "tags": tags}


def echo(graph, source, sink):
    """GNU Radio parses each message, and writes it anew."""
    graph.msg_connect(zeromq.pull_msg_source(source), "out", zeromq.push_msg_sink(sink), "in")


if __name__ == "__main__":
    order, graph = json.loads(sys.argv[1]), gr.top_block()
    if "sink" in order:
        feed(graph, **order["sink"])
    if "echo" in order:
        echo(graph, **order["echo"])
    if "source" in order:
        print(json.dumps(read(graph, **order["source"])), flush=True)
    else:
        graph.start()
    sys.stdin.read()
