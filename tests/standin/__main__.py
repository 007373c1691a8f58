"""`python -m tests.standin ARGS...` is `streamgpu ARGS...` on the stand-in driver."""

import os
import sys
from pathlib import Path

from . import install

if __name__ == "__main__":
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    install(cache_home / "streamgpu-standin")

    from streamgpu.cli import main

    sys.exit(main())
