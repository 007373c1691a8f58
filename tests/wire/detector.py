"""A DECTRIS detector's messages, written with cbor2, bitshuffle and lz4."""

import json
import struct

import bitshuffle
import cbor2
import lz4.block
import numpy as np

DATE = "2023-10-03T17:47:49.434+02:00"
DATE_NS = 1_696_348_069_434_000_000
_TAGS = {"uint8": 64, "uint16": 69, "uint32": 70, "float32": 85}


def counts(seed=0, shape=(37, 61), dtype="uint16", mean=0.3):
    """Its size leaves some pixels after the last block."""
    random = np.random.default_rng(seed)
    frame = random.poisson(mean, shape).astype(dtype)
    frame[shape[0] // 2] = random.integers(0, 255, shape[1])
    frame[-1, -3:] = np.iinfo(dtype).max if frame.dtype.kind == "u" else 1e30
    return frame


def compressed(frame, kind, block=2048):
    if kind == "bare lz4":
        return lz4.block.compress(frame.tobytes(), store_size=False)
    header = struct.pack(">QI", frame.nbytes, block)
    if kind == "bslz4":
        return header + bitshuffle.compress_lz4(frame, block // frame.itemsize).tobytes()
    raw = [frame.tobytes()[at : at + block] for at in range(0, frame.nbytes, block)]
    blocks = [min(each, lz4.block.compress(each, store_size=False), key=len) for each in raw]
    return header + b"".join(struct.pack(">I", len(each)) + each for each in blocks)


def array(frame, kind="bslz4", block=2048, payload=None):
    content = frame.tobytes()
    if kind:
        unit = frame.itemsize if kind == "bslz4" else 0
        payload = compressed(frame, kind, block) if payload is None else payload
        content = cbor2.CBORTag(56500, [kind, unit, payload])
    return cbor2.CBORTag(40, [frame.shape, cbor2.CBORTag(_TAGS[frame.dtype.name], content)])


def _cbor(type, series, **fields):
    return [b"\xd9\xd9\xf7" + cbor2.dumps({"type": type, "series_id": series, **fields})]


def _json(htype, **fields):
    return json.dumps({"htype": f"{htype}-1.0", **fields}, sort_keys=True).encode()


class V2:
    @staticmethod
    def start(series, **values):
        return _cbor("start", series, **values)

    @staticmethod
    def image(series, number, frame, kind="bslz4", **fields):
        """`frame` may be the map of channels."""
        data = frame if isinstance(frame, dict) else {"threshold_1": array(frame, kind)}
        times = {"start_time": [number, 100], "real_time": [1, 200]}
        date = cbor2.CBORTag(0, DATE)
        usual = {"image_id": number, "series_date": date, **times, "data": data}
        return _cbor("image", series, **usual | fields)

    @staticmethod
    def end(series):
        return _cbor("end", series)


class V1:
    @staticmethod
    def start(series, **values):
        header = _json("dheader", series=series, header_detail="basic" if values else "none")
        return [header, json.dumps(values).encode()] if values else [header]

    @staticmethod
    def image(series, number, frame, kind="bslz4", payload=None, **about):
        names = {None: "<", "bare lz4": "lz4<", "bslz4": f"bs{8 * frame.itemsize}-lz4<"}
        if payload is None:
            payload = compressed(frame, kind) if kind else frame.tobytes()
        usual = {"shape": frame.shape[::-1], "type": frame.dtype.name, "encoding": names[kind]}
        return [
            _json("dimage", series=series, frame=number, hash=""),
            _json("dimage_d", size=len(payload), **usual | about),
            payload,
            _json("dconfig", start_time=number * 10**7, real_time=5 * 10**6),
        ]

    @staticmethod
    def table(htype, values):
        return [_json(htype, shape=values.shape[::-1], type=values.dtype.name), values.tobytes()]

    @staticmethod
    def end(series):
        return [_json("dseries_end", series=series)]
