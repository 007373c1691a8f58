"""Frames that show any tear, and a writer made from the specification alone."""

import array
import fcntl
import json
import os
import socket
from pathlib import Path

import msgpack
import numpy as np

SHAPE = (200, 300)
LARGE = (4096, 4096)  # of which a ring holds four


def frame(number, shape=SHAPE):
    return np.full(shape, number % 256, np.uint8)


def number_of(image):
    assert image.min() == image.max(), "the frame is torn"
    return int(image.flat[0])


def rings(pid="self"):
    """How many rings a process has mapped."""
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:streamgpu")


class RawWriter(socket.socket):
    HEADER = json.dumps({"dtype": "uint8", "shape": [4, 6]}).encode()

    def __init__(self, address):
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.settimeout(10)
        self.connect(f"\0streamgpu/{os.geteuid()}/{address.removeprefix('shm://')}")
        self.ring = os.memfd_create("raw", os.MFD_ALLOW_SEALING)
        os.write(self.ring, bytes(range(24)).ljust(4096, b"\0"))

    def seal(self):
        fcntl.fcntl(self.ring, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)

    def write(self, fields, descriptor=None):
        packet = fields if isinstance(fields, bytes) else msgpack.packb(fields)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor or 0]))
        self.sendmsg([packet], [rights] if descriptor else [])

    def write_frame(self, ticket, descriptor=None):
        self.write([1, [self.HEADER, [0, 24]], ticket, 1], descriptor)

    def __exit__(self, *_):
        os.close(self.ring)
        self.close()
