import equinox as eqx
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot
from ptq.features.layout import image_layout


def shown(mosaic, image):
    return np.asarray(eqx.filter_jit(mosaic)(image.astype(np.float32).ravel(), None))


def test_features_agree_with_a_loop_over_patches_and_the_edge_is_repeated():
    image = np.random.default_rng(0).uniform(size=(5, 6, 3))
    mosaic = ptq.Mosaic(image_layout(5, 6, 3), num_actions=2, side=3)
    assert mosaic.layout.grid_shape == (2, 2, 12)

    filled = np.concatenate([image, image[-1:]])
    cells = []
    levels = []
    for row, column in np.ndindex(2, 2):
        patch = filled[3 * row : 3 * row + 3, 3 * column : 3 * column + 3].reshape(9, 3)
        grey = patch.mean(axis=1)
        cells += list((grey - grey.mean()) / (0.02 + grey.std()))
        cells += list(3 * (patch.mean(axis=0) - grey.mean()) / (0.05 + grey.mean()))
        levels.append(grey.mean())
    expected = np.append(0.5 + np.array(cells) / 6, levels)

    features = shown(mosaic, image)
    assert features.shape == (mosaic.layout.size,)
    np.testing.assert_allclose(features, expected, atol=0.51 / 255)
    np.testing.assert_allclose(features * 255, np.round(features * 255), atol=1e-3)


def test_a_black_patch_is_neutral_and_a_lone_bright_pixel_fits_a_byte():
    image = np.zeros((8, 16, 1))
    image[0, 0] = 1
    features = shown(ptq.Mosaic(image_layout(8, 16, 1), num_actions=2, side=8), image)
    assert features[0] == 1
    np.testing.assert_allclose(features[65:130], 0.5, atol=1 / 255)
    assert features[-1] == 0


@pytest.mark.parametrize(
    ("height", "width", "side"), [(63, 63, 7), (130, 110, 10), (84, 84, 7), (61, 61, 7), (5, 5, 1)]
)
def test_the_side_follows_from_the_shape(height, width, side):
    assert ptq.Mosaic(image_layout(height, width, 3), num_actions=2).side == side


def test_it_suits_only_large_images():
    assert ptq.Mosaic.suits(image_layout(16, 16, 1))
    assert not ptq.Mosaic.suits(image_layout(10, 16, 3))
    assert not ptq.Mosaic.suits(Layout(20, 20, cell=(OneHot("wall", 1),)))
    assert not ptq.Mosaic.suits(Layout())
    with pytest.raises(ptq.ConfigError, match="layout of an image"):
        ptq.Mosaic(Layout(extras=(OneHot("flag", 1),)), num_actions=2)
