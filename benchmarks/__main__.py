"""Measure streamgpu end to end, beside the programs that a user might write instead.

The exit status is 1 if something failed or gave a wrong result. A missed target is only reported.
"""

import argparse
import json
import signal
import sys
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import (
    cameras,
    dectris,
    host,
    idle,
    infer,
    jpeg,
    kernels,
    latency,
    memory,
    messages,
    motion,
    overlap,
    shm,
    signals,
    steps,
    streams,
    terrain,
    windows,
)
from benchmarks.part import Options, Report

# Each has `run`, from `Options` to a `Report`, and `CASES`, the names that `--only` takes.
PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (
        shm,
        cameras,
        jpeg,
        dectris,
        kernels,
        steps,
        terrain,
        infer,
        latency,
        streams,
        windows,
        messages,
        signals,
        idle,
        motion,
        memory,
        overlap,
    )
}
_CASES = list(dict.fromkeys(case for part in PARTS.values() for case in part.CASES))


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

    sound = True
    for name in arguments.parts or PARTS:
        try:
            report = PARTS[name].run(options)
        except Exception:
            report = Report("stopped early")
            report.check("ran to the end", traceback.format_exc())
        print(f"\n{name}: {report.render()}\n", flush=True)
        sound &= report.sound
        if arguments.json:  # after each part, so that a run cut short keeps what it has
            parts = _saved_parts(arguments.json)
            parts[name] = {**asdict(report), "host": facts, "options": asdict(options)}
            arguments.json.write_text(json.dumps({"parts": parts}, indent=2) + "\n")
    return 0 if sound else 1


def _saved_parts(path: Path) -> dict[str, Any]:
    """A new run replaces a whole part, so that a table's figures are always of one run."""
    text = path.read_text() if path.exists() else ""
    return dict(json.loads(text)["parts"]) if text else {}


def _parse(argv: list[str] | None) -> argparse.Namespace:
    cases = [f"  {name:9}{', '.join(part.CASES)}".rstrip() for name, part in PARTS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["parts, and their cases:", *cases]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--device", choices=["cuda", "cpu"], help="default: cuda if there is a GPU")
    add(
        "--only",
        type=lambda names: tuple(names.split(",")),
        default=(),
        metavar="NAME,...",
        help="narrow the parts that have these cases",
    )
    add("--seconds", type=float, help="per measurement (default: each part's own)")
    add("--rounds", type=int, default=Options.rounds, help="of turns (default: %(default)s)")
    add(
        "--cameras",
        type=int,
        default=Options.cameras,
        help="1080p streams; jpeg has 8 times as many (default: %(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="also keep the results here, beside other parts'")
    arguments = parser.parse_intermixed_args(argv)

    for given, known in (arguments.parts, PARTS), (arguments.only, _CASES):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown name {unknown[0]!r}: choose from {', '.join(known)}")
    for name in "seconds", "rounds", "cameras":
        if (value := getattr(arguments, name)) is not None and value <= 0:
            parser.error(f"--{name} must be positive, got {value}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    try:
        if arguments.json:
            _saved_parts(arguments.json)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"--json: {arguments.json} holds something other than results ({error!r})")
    return arguments


if __name__ == "__main__":
    # Unwinding ends the children and removes their logs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
