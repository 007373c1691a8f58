"""`fill_depressions` on a real terrain, on awkward ones, and among other steps."""

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from scipy import ndimage

from streamgpu.model.errors import Rejected
from tests.steps.references.terrain import flooded, reconstructed
from tests.steps.running import noise, open_steps, run_once


@pytest.fixture(scope="module")
def jacksboro():
    with get_sample_data("jacksboro_fault_dem.npz") as model:
        return model["elevation"]


def fill(terrain, device, **parameters):
    return run_once([{"fill_depressions": parameters}], terrain, device)["data"]


@pytest.mark.parametrize(("neighbors", "cells", "rise"), [(8, 6373, 34124), (4, 10370, 71461)])
def test_the_jacksboro_fault(jacksboro, device, neighbors, cells, rise):
    filled = fill(jacksboro, device, neighbors=neighbors)
    assert filled.dtype == jacksboro.dtype == np.int16
    assert (np.count_nonzero(filled - jacksboro), (filled - jacksboro).sum()) == (cells, rise)
    assert np.array_equal(filled, reconstructed(jacksboro, neighbors))


@pytest.mark.parametrize("epsilon", [1e-9, 0.5])
def test_with_epsilon_every_cell_has_a_way_down(jacksboro, device, epsilon):
    terrain = jacksboro[:130, :200].astype(np.float32) - 500  # on both sides of 0
    filled = fill(terrain, device, epsilon=epsilon)
    assert (ndimage.minimum_filter(filled, 3) < filled)[1:-1, 1:-1].all()
    assert np.array_equal(filled, flooded(terrain, epsilon))


def test_water_finds_its_way_out_of_a_maze(device):
    """It crosses between tiles more often than there are rounds between the host's looks."""
    terrain = np.full((61, 80), 9, np.float32)
    terrain[1:-1:2, 58:70] = terrain[2:-1:4, 58] = terrain[4:-1:4, 69] = 1
    terrain[0, 69] = 3
    assert np.array_equal(fill(terrain, device), np.maximum(terrain, 3))


def test_water_crosses_where_tiles_touch_at_a_corner(device):
    terrain = np.full((192, 192), 9, np.float32)
    np.fill_diagonal(terrain[:150], 1)
    terrain[0, 0] = 3
    assert np.array_equal(fill(terrain, device), np.maximum(terrain, 3))


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_nan_and_infinities(device, epsilon):
    terrain = noise((70, 67), "float32")
    terrain[20:23, 30], terrain[50, 10], terrain[60:65, 60:65] = np.nan, -np.inf, np.inf
    terrain[62, 62] = 0
    expected = (
        flooded(terrain, epsilon, ignore=-np.inf)
        if epsilon
        else reconstructed(terrain, ignore=-np.inf)
    )
    assert expected[62, 62] == np.inf
    assert np.array_equal(fill(terrain, device, epsilon=epsilon), expected, equal_nan=True)
    assert np.isnan(fill(np.full((3, 5), np.nan, np.float32), device, epsilon=epsilon)).all()


def test_rows_have_their_own_parameters_and_may_skip_it(device):
    terrains = noise((5, 40, 70, 1))
    own = {"epsilon": {"column": "rise"}, "ignore": {"column": "blank"}, "when": "blank < 9"}
    steps = [{"expr": "255 - data"}, {"fill_depressions": {**own, "into": "filled"}}]
    columns = {"rise": np.array([0.25, 1, 0, -1, 2]), "blank": np.array([0, 9, 0, 3, 7])}
    with open_steps(steps, device) as run:
        rows = run.columns({"data": terrains, **columns})
        [skipped] = run(terrains[0], rise=1.0, blank=9)
    assert skipped["filled"] is None and rows[1]["filled"] is None
    for i in 0, 2, 3, 4:
        terrain, rise, blank = 255 - terrains[i, ..., 0], columns["rise"][i], columns["blank"][i]
        expected = (
            flooded(terrain, rise, 8, blank) if rise > 0 else reconstructed(terrain, 8, blank)
        )
        assert np.array_equal(rows[i]["filled"][..., 0], expected)


def test_colour_is_refused():
    with pytest.raises(Rejected, match=r"one height for each cell.*gray"):
        fill(noise((4, 4, 3)), "cpu")
