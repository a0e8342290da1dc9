import numpy as np
import pytest
import xarray as xr

from flowtex_nodes.learners.opinions import second_opinion


def scores(*planes):
    return xr.DataArray(np.float32(planes)[:, None], {"class": [1, 2]}, ("class", "y", "x"))


@pytest.mark.parametrize("merit, weight", [(None, 0.5), (xr.Dataset({"trust": 0.25}), 2)])
def test_it_is_a_weighted_mean_but_for_where_the_opinion_is_blank(merit, weight):
    evidence, opinion = scores([0, 0], [-3, -3]), scores([-6, 0], [0, 0])
    found = second_opinion.function(evidence, opinion, merit, weight=weight)
    np.testing.assert_allclose(found, scores([-2, 0], [-2, -3]), atol=1e-6)
