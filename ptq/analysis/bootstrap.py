"""The stratified percentile bootstrap of Agarwal et al. (2021), as in their library rliable.

Tables are `[seeds, tasks]`, and each task's seeds are resampled apart, with a fixed generator.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ptq.analysis.statistics import Interval, middle_half

RESAMPLES = 10_000
_AT_ONCE = 500  # Resamples, which bounds the memory.


def interval(
    function: Callable[..., np.ndarray],
    tables: list[np.ndarray],
    confidence: float,
    paired: bool = False,
) -> Interval:
    """`function` of `[..., seeds, tasks]` tables, with its percentiles over resamples."""
    figures = np.concatenate([function(*batch) for batch in _resamples(tables, paired)])
    low, high = _percentiles(figures, confidence)
    return Interval(mean=np.asarray(function(*tables)), low=low, high=high)


def iqm_of_columns(samples: np.ndarray, confidence: float, resamples: int) -> Interval:
    """The interquartile mean along axis 0, for as many columns as a curve has."""
    count = len(samples)
    ordered = np.sort(samples, axis=0).reshape(count, -1)
    # A resample of sorted values is a resample of ranks, so one set of weights serves all columns.
    draws = np.random.default_rng(0).integers(count, size=(resamples, count))
    ranks = np.sort(draws, axis=1)[:, middle_half(count)]
    weights = np.zeros((resamples, count))
    np.add.at(weights, (np.arange(resamples)[:, None], ranks), 1 / ranks.shape[1])

    # A weight of 0 times an infinity is NaN, so infinities are left out and then put back.
    means = weights @ np.where(np.isfinite(ordered), ordered, 0)
    for infinity in (np.inf, -np.inf):
        means[weights @ (ordered == infinity) > 0] = infinity
    columns = (ordered[middle_half(count)].mean(axis=0), *_percentiles(means, confidence))
    return Interval(*(column.reshape(samples.shape[1:]) for column in columns))


def _percentiles(figures: np.ndarray, confidence: float) -> np.ndarray:
    tail = (1 - confidence) / 2
    # This method never interpolates, which would make NaN of an infinite figure.
    return np.quantile(figures, [tail, 1 - tail], axis=0, method="inverted_cdf")


def _resamples(tables: list[np.ndarray], paired: bool) -> Iterator[list[np.ndarray]]:
    """Batches of each table's resamples, as `[resamples, seeds, tasks]`."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = [rng.integers(len(table), size=(_AT_ONCE, *table.shape)) for table in tables]
        if paired:
            draws = [draws[0]] * len(tables)
        pairs = zip(tables, draws, strict=True)
        yield [table[seeds, np.arange(table.shape[1])] for table, seeds in pairs]
