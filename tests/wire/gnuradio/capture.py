"""Makes `captures.json` anew: /usr/bin/python3 tests/wire/gnuradio/capture.py

It needs Debian's package gnuradio, and only that Python can import it.
"""

import json
import struct
import time
from pathlib import Path

import numpy as np
import pmt
import zmq
from gnuradio import blocks, gr, pdu, zeromq

ANY_PORT = "tcp://127.0.0.1:*"
RAMP = np.arange(24) * (1 - 1j)


def tag(offset, key, value):
    return gr.python_to_tag({"offset": offset, "key": pmt.intern(key), "value": value})


def uhd_time(seconds, fraction):
    return pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(fraction))


TAGS = [
    tag(0, "rx_time", uhd_time(1_700_000_000, 0.25)),
    tag(0, "rx_rate", pmt.from_double(1000)),
    tag(0, "rx_freq", pmt.from_double(100e6)),
    tag(11, "rx_freq", pmt.from_double(101e6)),
    tag(11, "burst", pmt.PMT_T),
    tag(13, "note", pmt.to_pmt({"by": "tuner", "gains": [1, 2.5]})),
]
VECTORS = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "c32", "c64"]
EVERY_KIND = {
    "true": pmt.PMT_T,
    "false": pmt.PMT_F,
    "nil": pmt.PMT_NIL,
    "symbol": pmt.intern("é"),
    "int32": pmt.from_long(-7),
    "int64": pmt.from_long(-(2**40)),
    "uint64": pmt.from_uint64(2**64 - 1),
    "double": pmt.from_double(0.1),
    "complex": pmt.from_complex(1 - 2j),
    "pair": pmt.cons(pmt.from_long(1), pmt.from_long(2)),
    "list": pmt.list3(pmt.from_long(1), pmt.from_long(2), pmt.from_long(3)),
    "tuple": uhd_time(1, 0.5),
    "vector": pmt.make_vector(2, pmt.intern("a")),
    "dict": pmt.to_pmt({"inner": 1}),
    **{name: getattr(pmt, f"init_{name}vector")(2, [1, 100]) for name in VECTORS},
}


def reader(kind, sink):
    socket = zmq.Context.instance().socket(kind)
    socket.rcvtimeo, socket.linger = 1000, 0
    if kind == zmq.SUB:
        socket.subscribe(b"")
    socket.connect(sink.last_endpoint())
    time.sleep(0.5)
    return socket


def until_silence(socket):
    messages = []
    while True:
        if socket.type == zmq.REQ:
            socket.send(struct.pack("I", 8))
        try:
            messages.append([part.hex() for part in socket.recv_multipart()])
        except zmq.Again:
            return messages


def stream(kind, make_sink, tags=TAGS, vlen=1, **options):
    """The ramp, in messages of 8 items."""
    graph, source = gr.top_block(), blocks.vector_source_c(RAMP, False, vlen, tags)
    sink = make_sink(gr.sizeof_gr_complex, vlen, ANY_PORT, 100, bool(tags), **options)
    graph.connect(source, sink)
    socket = reader(kind, sink)
    graph.start(8 // vlen)
    messages = until_silence(socket)
    graph.stop()
    graph.wait()
    return messages


def messages():
    every = pmt.make_dict()
    for name, value in EVERY_KIND.items():
        every = pmt.dict_add(every, pmt.intern(name), value)
    values = [
        every,
        pmt.cons(pmt.to_pmt({"snr": 12.5}), pmt.init_u8vector(3, [1, 2, 3])),
        pmt.cons(pmt.PMT_NIL, pmt.init_c32vector(1, [1 + 2j])),
        pmt.cons(pmt.intern("freq"), pmt.from_double(100e6)),
    ]
    graph, sink = gr.top_block(), zeromq.push_msg_sink(ANY_PORT)
    graph.msg_connect(pdu.pdu_remove(pmt.PMT_NIL), "pdus", sink, "in")  # or it wouldn't run
    socket = reader(zmq.PULL, sink)
    graph.start()
    for value in values:
        sink.to_basic_block()._post(pmt.intern("in"), value)
    sent = until_silence(socket)
    graph.stop()
    graph.wait()
    return sent


if __name__ == "__main__":
    captures = {
        "push": stream(zmq.PULL, zeromq.push_sink),
        "pub": stream(zmq.SUB, zeromq.pub_sink, key="vhf"),
        "rep": stream(zmq.REQ, zeromq.rep_sink),
        "untagged": stream(zmq.SUB, zeromq.pub_sink, [], key="vhf"),
        "vectors": stream(zmq.PULL, zeromq.push_sink, [tag(3, "burst", pmt.PMT_T)], vlen=4),
        "messages": messages(),
    }
    Path(__file__).with_name("captures.json").write_text(json.dumps(captures, indent=1) + "\n")
