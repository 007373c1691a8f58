"""pytest's `--device`. From conftest.py it would come after `cuda` was taken for the folder."""


def pytest_addoption(parser):
    parser.addoption("--device", choices=["standin", "cuda"], default="standin")
