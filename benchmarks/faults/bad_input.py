"""A flood of bad messages, with good ones among them."""

import json
import pickle
import random
import time

import msgpack
import zmq

from benchmarks.faults.served import PATIENCE, Served, Setup, imbalance, repeating
from benchmarks.part import Report
from streamgpu.client import Subscriber

_GOOD_EVERY = 10
_DEAD_LETTERS = 1 << 20


def bad_message(chance: random.Random) -> list[bytes]:
    """Each is one rejected row."""
    header = json.dumps({"dtype": "uint8", "shape": [48, 64]}).encode()
    makers = (
        lambda: [b"\xc1" + chance.randbytes(chance.randrange(64))],
        lambda: [b""],
        lambda: [b'{"value": 20.5, "unit'[: chance.randrange(1, 20)]],
        lambda: [msgpack.packb({"value": 20.5})[:-3]],
        lambda: [b'{"value": "warm"}'],
        lambda: [b'{"value": 1, "time": "teatime"}'],
        lambda: [b'{"value": ' + b"[" * 100 + b"]" * 100 + b"}"],
        lambda: [pickle.dumps({"value": 1})],
        lambda: [header, bytes(chance.randrange(100))],
        lambda: [b'{"dtype": "uint8", "shape": [1000000, 1000000]}', b"0"],
        lambda: [b'{"dtype": "object", "shape": [1]}', bytes(8)],
        lambda: [b"door", b"\xff\xd8\xff\xe0" + bytes(chance.randrange(40))],
    )
    return chance.choice(makers)()


def run(setup: Setup, count: int) -> Report:
    report, chance = (
        Report(f"bad messages of 12 kinds, on {setup.device}"),
        random.Random(setup.seed),
    )
    doubled: list[float] = []
    with Served(setup) as served, zmq.Context() as context, context.socket(zmq.PUSH) as push:
        source, _, sink, _ = served.addresses
        served.write(
            {
                "inputs": [{"socket": "pull", "bind": source, "queue": 1000}],
                "steps": [{"expr": "twice = 2 * value"}],
                "outputs": [{"socket": "push", "bind": sink}],
                "dead_letters": {"path": "dead.mcap", "size": _DEAD_LETTERS},
            }
        )
        served.start()
        served.wait_until_ready()
        push.linger, push.sndtimeo = 0, int(1000 * PATIENCE)
        push.connect(source)
        good, began, memory = -(-count // _GOOD_EVERY), time.monotonic(), []
        with (
            Subscriber(sink, socket="pull") as results,
            repeating(lambda: doubled.append(results.receive(0.1)["twice"])),
        ):
            for number in range(count):
                if number % _GOOD_EVERY == 0:
                    push.send(b'{"value": %d}' % (number // _GOOD_EVERY))
                if number == count // 2:
                    memory.append(served.worker.memory_info().rss)
                push.send_multipart(bad_message(chance))
            served.until(lambda: served.stats()["received"] == count + good, "the last message")
            served.until(lambda: len(doubled) >= served.stats()["emitted"] >= good, "the results")
        seconds, stats = time.monotonic() - began, served.stats()
        memory.append(served.worker.memory_info().rss)
        report.check("the daemon stops cleanly", served.stop())
        letters = sum(path.stat().st_size for path in served.folder.glob("dead*.mcap"))
        lines = served.log.count("\n")
    is_served = doubled == [2 * number for number in range(good)]
    report.check("every good message is served, in order", None if is_served else "not so")
    is_counted = stats["rejected"] == count and not stats["crashes"]
    report.check("every bad one is counted", imbalance(stats) if is_counted else str(stats))
    is_bounded = 0 < letters <= _DEAD_LETTERS
    report.check("dead letters keep to their size", None if is_bounded else f"{letters:,} bytes")
    figures = {"messages/s": round((count + good) / seconds), "log lines": lines}
    growth = {"MiB gained in the second half": (memory[1] - memory[0]) / 2**20}
    report.rows.append({"case": "bad", "count": count, "good": good, **figures, **growth})
    return report
