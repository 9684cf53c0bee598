import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot, Scalar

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
