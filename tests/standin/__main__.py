"""`python -m tests.standin ARGS...` is `streamgpu ARGS...` on the stand-in driver."""

import os
import sys
from pathlib import Path

from . import install


def install_in_cache():
    install(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamgpu-standin")


if __name__ == "__main__":
    install_in_cache()

    from streamgpu.cli import main

    sys.exit(main())
