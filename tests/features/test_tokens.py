import jax
import numpy as np
import pytest

import ptq
from ptq._core.branches import on_cpu
from ptq.envs import Layout, OneHot, Scalar
from ptq.features.layout import image_layout

LAYOUT = Layout(
    1, 3, (OneHot("block", 2), OneHot("cow", 1)), (Scalar("wood", 10, 0.1), OneHot("facing", 2))
)


def test_tokens_by_hand():
    obs = np.float32([1, 0, 0, 0, 1, 1, 0, 0, 0, np.float16(0.7), 0, 1])
    tokenizer = ptq.GridTokens(LAYOUT)
    tokens, mask = tokenizer(obs)
    assert sorted(tokens[mask].tolist()) == [0, 4, 5, 9 + 7, 19 + 1]
    assert ptq.GridTokens(LAYOUT, crop=1).decode(*ptq.GridTokens(LAYOUT, crop=1)(obs)) == {
        ("block", 0, 1): 1,
        ("cow", 0, 1): 0,
        "wood": 7,
        "facing": 1,
    }


@pytest.mark.parametrize(("value", "level"), [(np.float16(0.1), 1), (-1, 0), (5, 9)])
def test_scalars_are_rounded_and_stay_in_their_own_range(value, level):
    tokenizer = ptq.GridTokens(LAYOUT)
    assert tokenizer.decode(*tokenizer(np.float32([0] * 9 + [value, 0, 0]))) == {"wood": level}


@pytest.mark.parametrize("crop", [0, 2, 3])
def test_a_crop_must_fit_and_be_centred(crop):
    with pytest.raises(ptq.ConfigError, match="crop"):
        ptq.GridTokens(LAYOUT, crop)


def test_a_wrong_shape_names_the_argument_and_both_shapes():
    with pytest.raises(ValueError, match=r"`obs` has shape \(5,\), expected \(12,\)"):
        ptq.GridTokens(LAYOUT)(np.zeros(5))


def tokens_of(tokenizer, obs):
    tokens, mask = tokenizer(np.asarray(obs, np.float32))
    assert len(set(tokens[mask].tolist())) == mask.sum()
    return set(tokens[mask].tolist())


def test_a_grid_of_levels_has_a_token_for_each_cell_and_level():
    layout = Layout(1, 2, (Scalar("depth", 3, 0.5), OneHot("wall", 1)), (Scalar("x", 3, low=-1),))
    tokenizer = ptq.GridTokens(layout)
    facts = tokenizer.decode(*tokenizer(np.array([1.0, 0, 0.5, 1, 0])))
    assert facts == {("depth", 0, 0): 2, ("depth", 0, 1): 1, ("wall", 0, 1): 0, "x": 1}


def test_tiles_overlap_in_proportion_to_nearness():
    layout = Layout(extras=(Scalar("x", 101, 0.02, low=-1), OneHot("kind", 2)))
    tiles = ptq.TileTokens(layout, tiles=2, tilings=4)  # A tile is 1 wide.
    for x in (0.1, -7.9):  # Inside the range and outside it.
        shared = [
            len(tokens_of(tiles, [x, 1, 0]) & tokens_of(tiles, [x + gap, 0, 1]))
            for gap in (0, 0.25, 0.5, 0.75, 1, 2)
        ]
        assert shared == [4, 3, 2, 1, 0, 0]
    assert len(tokens_of(tiles, [0, 1, 0]) & tokens_of(tiles, [5, 1, 0])) == 4


def test_pixel_tokens_are_positions_with_grey_levels():
    grey, colour = (ptq.PixelTokens(image_layout(1, 3, channels), 64) for channels in (1, 3))
    assert tokens_of(grey, [0, 4 / 255, 1]) == {0, 64 + 1, 128 + 63}
    assert tokens_of(colour, np.repeat([0, 4 / 255, 1], 3)) == {0, 64 + 1, 128 + 63}
    assert tokens_of(colour, np.eye(3).ravel()) == {76 // 4, 64 + 150 // 4, 128 + 29 // 4}


def test_encoder_tokens_split_at_medians_and_run_the_encoder_only_on_strangers():
    calls = []

    def encoder(obs):
        jax.debug.callback(lambda: calls.append(1))
        return obs * np.array([1, -1], np.float32)

    examples = np.array([[0, 0], [1, 1], [2, 2]], np.float32)
    batch = jax.jit(jax.vmap(lambda obs: tokenizer(obs)[0]))
    tokenizer = ptq.EncoderTokens(encoder, examples)
    jax.effects_barrier()
    calls.clear()
    assert batch(examples).tolist() == [[0, 3], [0, 2], [1, 2]]
    jax.effects_barrier()
    assert bool(calls) != on_cpu()  # An accelerator takes no branch.
    assert batch(examples + np.array([[5], [0], [0]])).tolist() == [[1, 2], [0, 2], [1, 2]]
    jax.effects_barrier()
    assert calls

    table = ptq.EncoderTokens(None, examples, features=examples * [1, -1])
    assert tokens_of(table, [2, 2]) == {1, 2} and tokens_of(table, [2, 1]) == set()
    sparse = ptq.EncoderTokens(encoder, examples, active=0.25)
    assert [tokens_of(sparse, [x, x]) for x in (0, 1, 1.4, 1.6)] == [{3}, set(), set(), {1}]


def test_distances_within_and_between_classes_by_hand():
    images = np.array([[[0, 0, 0, 0], [0, 0, 0, 1]], [[1, 1, 1, 1], [1, 1, 0, 0]]], np.float32)
    found = ptq.analysis.token_distances(ptq.PixelTokens(image_layout(2, 2, 1)), images)
    assert (found["hamming_within"], found["hamming_between"]) == (1.5, 3)
    assert found["jaccard_within"] == pytest.approx((3 / 5 + 2 / 6) / 2)
    assert found["jaccard_between"] == pytest.approx((0 + 2 / 6 + 1 / 7 + 1 / 7) / 4)
