import numpy as np
import pytest

import ptq


def test_the_largest_amount_carries_into_the_high_word():
    assert int(ptq.Counter(2).add(2**32 - 1)) == 2**32 + 1


@pytest.mark.parametrize("amount", [-1, 2**32, np.int64(2**32), 1.5])
def test_an_amount_that_does_not_fit_is_refused(amount):
    with pytest.raises(ptq.ConfigError, match="amount must be a whole number from 0 to"):
        ptq.Counter().add(amount)
