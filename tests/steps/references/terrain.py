import heapq

import numpy as np
from scipy import ndimage
from skimage.morphology import reconstruction

from tests.steps.case import Case
from tests.steps.running import noise


def _footprint(neighbors):
    return ndimage.generate_binary_structure(2, neighbors // 4)


def _outlets(blank, neighbors):
    return ndimage.binary_dilation(blank, _footprint(neighbors), border_value=1)


def reconstructed(terrain, neighbors=8, ignore=np.nan):
    blank = np.isnan(terrain) | (terrain == ignore)
    ground = np.where(blank, terrain[~blank].min(initial=0), terrain).astype(float)
    seed = np.where(_outlets(blank, neighbors), ground, ground.max())
    filled = reconstruction(seed, ground, "erosion", _footprint(neighbors))
    return np.where(blank, terrain, filled).astype(terrain.dtype)


def flooded(terrain, epsilon, neighbors=8, ignore=np.nan):
    """Barnes, Lehman and Mulla's Priority-Flood, as scikit-image has no slopes."""
    water = terrain.astype(np.promote_types(terrain.dtype, np.float32))
    blank, real = np.isnan(terrain) | (terrain == ignore), water.dtype.type
    outlets = _outlets(blank, neighbors)
    unseen = set(map(tuple, np.argwhere(~outlets).tolist()))
    heap = sorted((water[y, x], y, x) for y, x in np.argwhere(outlets & ~blank).tolist())
    steps = (np.argwhere(_footprint(neighbors)) - 1).tolist()
    while heap:
        level, y, x = heapq.heappop(heap)
        least = max(level + real(epsilon), np.nextafter(level, real(np.inf)))
        for cell in unseen.intersection((y + dy, x + dx) for dy, dx in steps):
            unseen.remove(cell)
            water[cell] = max(water[cell], least)
            heapq.heappush(heap, (water[cell], *cell))
    return water


def _case(dtype, **given):
    reference = flooded if "epsilon" in given else reconstructed
    return Case({"fill_depressions": given}, lambda terrain: reference(terrain, **given), dtype)


CASES = [
    _case("float32"),
    _case("uint8", neighbors=4),
    _case("uint32", ignore=0),
    _case("float32", epsilon=1e-3),
    _case("uint16", epsilon=1e-3, neighbors=4, ignore=0),  # too small for the higher floats
]

EXAMPLES = {"fill_depressions": lambda: noise((48, 64), "float32")}
