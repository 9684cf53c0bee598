import jax
import numpy as np
import pytest

import ptq

KEY = jax.random.key(0)


def signature(minhash, tokens):
    return minhash(np.asarray(tokens, np.uint32), np.ones(len(tokens), bool))


@pytest.mark.parametrize("stride", [1, 21, 2**20])
@pytest.mark.parametrize("shared", [0, 10, 30, 55, 60])
def test_agreement_estimates_jaccard_even_for_regular_tokens(shared, stride):
    minhash = ptq.MinHash(8192, key=KEY)
    a, b = np.arange(60) * stride, np.arange(60 - shared, 120 - shared) * stride
    jaccard = shared / (120 - shared)
    agreement = np.mean(signature(minhash, a) == signature(minhash, b))
    assert abs(agreement - jaccard) <= 4 * np.sqrt(jaccard * (1 - jaccard) / 8192) + 1e-6


def test_order_and_masked_tokens_do_not_matter():
    minhash = ptq.MinHash(64, key=KEY)
    a = np.uint32([5, 0, 9, 77]), np.array([True, True, True, False])
    b = np.uint32([9, 3, 0, 1, 5]), np.array([True, False, True, False, True])
    np.testing.assert_array_equal(minhash(*a), minhash(*b))
    assert minhash.tag(*a) == minhash.tag(*b)


@pytest.mark.parametrize("size", [0, 3])
def test_the_empty_set_is_valid(size):
    minhash = ptq.MinHash(4, key=KEY)
    empty = np.arange(size, dtype=np.uint32), np.zeros(size, bool)
    assert minhash(*empty).tolist() == [2**32 - 1] * 4
    assert minhash.tag(*empty) != minhash.tag(np.uint32([0]), np.array([True]))


def test_all_subsets_of_twelve_tokens_have_different_tags():
    masks = (np.arange(4096)[:, None] >> np.arange(12) & 1).astype(bool)
    tags = jax.vmap(ptq.MinHash(4, key=KEY).tag, (None, 0))(np.arange(12, dtype=np.uint32), masks)
    assert len(set(tags.tolist())) == 4096


def test_a_wrong_shape_names_the_argument_and_both_sizes():
    with pytest.raises(TypeError, match=r"(?s)'mask'.*bool\[3\].*tokens=4"):
        ptq.MinHash(4, key=KEY)(np.zeros(4, np.uint32), np.ones(3, bool))
