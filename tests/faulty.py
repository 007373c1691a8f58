"""`streamgpu` with the step `trip`, on the stand-in driver."""

from benchmarks.faults.launcher import launch
from tests.standin.__main__ import install_in_cache

if __name__ == "__main__":
    install_in_cache()
    launch()
