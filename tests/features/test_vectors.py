import itertools

import numpy as np
import pytest

import ptq


@pytest.mark.parametrize(("dim", "order"), [(1, 0), (1, 4), (2, 2), (4, 1)])
def test_fourier_features(dim, order):
    x = np.random.default_rng(0).random(dim)
    expected = [np.cos(np.pi * x @ c) for c in itertools.product(range(order + 1), repeat=dim)]
    assert ptq.FourierFeatures(dim, order).size == len(expected)
    np.testing.assert_allclose(ptq.FourierFeatures(dim, order)(x), expected, atol=1e-5)


def test_one_hot_and_columns():
    one_hot = ptq.OneHotFeatures(3)
    assert one_hot(1).tolist() == one_hot(np.array([1.0])).tolist() == [0, 1, 0]
    assert ptq.ColumnFeatures([2, 0])(np.arange(5, 9)).tolist() == [7, 5]
    assert ptq.ColumnFeatures([1, 2], of=one_hot)(2).tolist() == [0, 1]
    assert ptq.ColumnFeatures([])(np.arange(3)).shape == (0,)


@pytest.mark.parametrize(
    "features", [ptq.FourierFeatures(2, 1), ptq.OneHotFeatures(5), ptq.ColumnFeatures([3])]
)
def test_a_wrong_shape_is_named(features):
    with pytest.raises(ValueError, match=r"`obs` .* shape \(3,\), expected"):
        features(np.zeros(3))
