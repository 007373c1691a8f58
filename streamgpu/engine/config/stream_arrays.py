"""The values of `streams` that are files. They stay on the device, and a row has only an index."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamgpu.compiler.constants import Dense, Sparse, Stack
from streamgpu.compiler.files import Constant, read_array
from streamgpu.engine.admitting.fields import BadField
from streamgpu.engine.config.loading import Misplaced
from streamgpu.model.batch import Column
from streamgpu.model.schema import Array, Tensor

_SUFFIXES = ".npy .npz .png .jpg .jpeg .tif .tiff .bmp .webp .pbm .pgm .ppm .pfm"


def as_file(value: Any, folder: Path) -> Any:
    """A whole path, if the value names a file; and else the value."""
    is_named = isinstance(value, str) and value.lower().endswith(tuple(_SUFFIXES.split()))
    if is_named or isinstance(value, Path):
        return Path(folder, Path(value).expanduser()).absolute()
    return value


class Arrays:
    """One column's arrays, in a stack for each of their types."""

    def __init__(self, name: str, by_key: Mapping[str, Any]) -> None:
        self._name = name
        read: dict[Path | Constant, Constant | Sparse] = {}
        for key, given in by_key.items():
            try:
                if given is not None and not isinstance(given, Path | Constant):
                    need = "an image, a .npy or a .npz file, as it is for other streams"
                    raise ValueError(f"must be {need}, got {given!r:.60}")
                if given is not None and given not in read:
                    read[given] = _read(given) if isinstance(given, Path) else given
            except ValueError as error:
                raise Misplaced(f"{key}: {name}: {error}", "streams", key, name) from None
        groups: dict[tuple[type, Tensor], dict[Any, int]] = {}
        found: dict[Path | Constant | None, tuple[int, int]] = {}
        for given, array in read.items():
            group = groups.setdefault(kind := (type(array), array.type), {})
            found[given] = list(groups).index(kind), group.setdefault(array, len(group))
        self.stacks = [_stacked(list(group)) for group in groups.values()]
        # A null has the first type.
        places = [found.get(given, (0, -1)) for given in (*by_key.values(), None)]
        self._stacks, self._indices = np.array(places, np.int32).T

    def pick(self, places: Array) -> tuple[Column, Stack]:
        """By each row's place among the keys. Raises `BadField` if the rows must go apart."""
        stacks, indices = self._stacks[places], self._indices[places]
        if len(self.stacks) > 1 and (stacks != stacks[0]).any():
            raise BadField(self._name, "of one shape", None)
        valid = None if indices.min() >= 0 else indices >= 0
        return Column(indices, valid), self.stacks[stacks[0]]


def _stacked(arrays: list[Any]) -> Stack:
    if isinstance(arrays[0], Sparse):
        return Sparse([array.matrices[0] for array in arrays])
    return Dense(arrays[0].type, b"".join(array.content for array in arrays))


def _read(path: Path) -> Constant | Sparse:
    return _read_sparse(path) if path.suffix.lower() == ".npz" else Constant(read_array(path))


def _read_sparse(path: Path) -> Sparse:
    from scipy import sparse

    try:
        with path.open("rb") as file:
            matrix = sparse.load_npz(file)
        if hasattr(matrix, "check_format"):  # before anything follows its indices
            matrix.check_format(full_check=True)
        matrix = sparse.csr_array(matrix)
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged archive raises many kinds
        need = "a sparse matrix from scipy.sparse.save_npz; save a dense one as .npy"
        raise ValueError(f"{path} must be {need} ({error})") from None
    if matrix.ndim != 2 or not 0 < min(matrix.shape) <= max(*matrix.shape, matrix.nnz) < 2**31:
        raise ValueError(f"{path} must be a matrix with under 2^31 lines, columns and entries")
    matrix.sum_duplicates()
    return Sparse([matrix])
