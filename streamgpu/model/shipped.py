"""Where the files that ship with the package are."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """The folder `cuda` or `configs`: inside an installed wheel, or at the top of a checkout."""
    package = Path(__file__).parents[1]
    packaged = package / "_shipped" / folder
    return packaged if packaged.is_dir() else package.parent / folder
