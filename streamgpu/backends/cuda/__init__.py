"""The CUDA back end. Importing this package loads no CUDA; `backend` and `device` do."""
