"""Runs a target under atheris, which needs `pip install atheris`.

    python -m tests.fuzz TARGET [libFuzzer's flags] [a corpus folder, or files to run again]

A corpus folder keeps what was learnt for the next run. `-max_total_time=60` ends after a minute.
"""

import logging
import sys
import tempfile
from pathlib import Path

_FLAGS = ("-timeout=5", "-rss_limit_mb=1500", "-max_len=4096")


def main(name="", *arguments):
    try:
        import atheris
    except ImportError:
        sys.exit("this needs atheris: pip install atheris")
    with atheris.instrument_imports(include=["streamgpu", "mcap"], enable_loader_override=False):
        import streamgpu.wire.encodings.arrow_reading  # noqa: F401 (or it is imported later, unwatched)

        from .targets import TARGETS
    if name not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    target, make_seeds = TARGETS[name]
    logging.disable(logging.WARNING)
    # libFuzzer ends the process itself, so nothing could remove a temporary folder.
    folder = Path(tempfile.gettempdir(), f"streamgpu-fuzz-{name}")
    folder.mkdir(mode=0o700, exist_ok=True)
    for number, seed in enumerate(make_seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
    corpus = [] if any(Path(each).is_file() for each in arguments) else [str(folder)]
    flags = [*_FLAGS, f"-artifact_prefix={folder}-"]
    atheris.Setup([sys.argv[0], *flags, *arguments, *corpus], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
