"""Measure streamgpu end to end, beside the programs that a user might write instead.

The exit status is 1 if something failed or gave a wrong result. A missed target is only reported.
"""

import argparse
import json
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import cameras, host, jpeg, kernels, latency, memory, motion, overlap
from benchmarks.part import Options, Report

PARTS: dict[str, Callable[[Options], Report]] = {
    "cameras": cameras.run,
    "jpeg": jpeg.run,
    "kernels": kernels.run,
    "latency": latency.run,
    "motion": motion.run,
    "memory": memory.run,
    "overlap": overlap.run,
}
_CASES = [*cameras.CONTENDERS, *jpeg.CASES, *kernels.CASES, *latency.CASES, *memory.CASES]


def main(argv: list[str] | None = None) -> int:
    arguments = _parse(argv)
    gpu = host.gpu()
    options = Options(
        device=arguments.device or ("cuda" if gpu else "cpu"),
        only=arguments.only,
        seconds=arguments.seconds,
        rounds=arguments.rounds,
        cameras=arguments.cameras,
    )
    facts = {"gpu": gpu or "none", **host.facts()}
    print(", ".join(f"{name} {value}" for name, value in facts.items()), flush=True)

    results: dict[str, Any] = {"host": facts, "options": asdict(options), "parts": {}}
    sound = True
    for name in arguments.parts or PARTS:
        try:
            report = PARTS[name](options)
        except Exception:
            report = Report("stopped early")
            report.check("ran to the end", traceback.format_exc())
        print(f"\n{name}: {report.render()}\n", flush=True)
        sound &= report.sound
        results["parts"][name] = asdict(report)
        if arguments.json:  # after each part, so that a run cut short keeps what it has
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    return 0 if sound else 1


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--device", choices=["cuda", "cpu"], help="default: cuda if there is a GPU")
    add(
        "--only",
        type=lambda names: tuple(names.split(",")),
        default=(),
        metavar="NAME,...",
        help=f"narrow the parts that have these cases: {', '.join(_CASES)}",
    )
    add(
        "--seconds",
        type=float,
        help=f"per measurement (default: cameras {cameras.SECONDS}, memory {memory.SECONDS})",
    )
    add("--rounds", type=int, default=Options.rounds, help="of cameras (default: %(default)s)")
    add("--cameras", type=int, default=Options.cameras, help="1080p streams (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_intermixed_args(argv)

    for given, known in (arguments.parts, PARTS), (arguments.only, _CASES):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown name {unknown[0]!r}: choose from {', '.join(known)}")
    for name in "seconds", "rounds", "cameras":
        if (value := getattr(arguments, name)) is not None and value <= 0:
            parser.error(f"--{name} must be positive, got {value}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


if __name__ == "__main__":
    # Unwinding ends the children and removes their logs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
