"""Do harm to a real daemon, and check every row. The exit status is 1 if anything was wrong."""

import argparse
import signal
import sys
import traceback

from benchmarks import host
from benchmarks.faults import bad_input, crashes, nodes, reloads, soak
from benchmarks.faults.served import Setup
from benchmarks.part import Report

# With how many of each, or for the soak how many seconds.
FAULTS = {
    "kills": (crashes.kills, 50),
    "gpu": (crashes.gpu_faults, 10),
    "nodes": (nodes.run, 3),
    "reloads": (reloads.run, 100),
    "bad": (bad_input.run, 1_000_000),
    "soak": (soak.run, 1200),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    usual = " ".join(f"{name}={count}" for name, (_, count) in FAULTS.items())
    parser.add_argument("faults", nargs="*", metavar="NAME[=COUNT]", help=f"default: {usual}")
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: cuda if there is a GPU")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    gpu = host.gpu()
    setup = Setup(arguments.device or ("cuda" if gpu else "cpu"), arguments.seed)
    chosen = [given.partition("=")[::2] for given in arguments.faults or FAULTS]
    if any(name not in FAULTS or not (count or "0").isdigit() for name, count in chosen):
        parser.error(f"choose from {usual}")
    print(", ".join(f"{k} {v}" for k, v in {"gpu": gpu or "none", **host.facts()}.items()))

    sound = True
    for name, count in chosen:
        run, usual_count = FAULTS[name]
        try:
            report = run(setup, int(count or usual_count))
        except Exception:
            report = Report("stopped early")
            report.check("ran to the end", traceback.format_exc())
        print(f"\n{name}: {report.render()}\n", flush=True)
        sound &= report.sound
    return 0 if sound else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
