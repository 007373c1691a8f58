"""Running a plan, on the CPU or with CUDA, behind the interface of `base`."""
