"""The statistics that compare methods, against SciPy's, and the LaTeX that shows them."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

import ptq
from ptq.analysis import (
    aggregate_interval,
    difference_interval,
    performance_profile,
    probability_of_improvement,
)
from ptq.analysis.latex import escaped, latex

RNG = np.random.default_rng(1)
OURS = RNG.normal(1, 1, (20, 3)) + np.array([0, 3, 9])
THEIRS = OURS - RNG.normal(0.3, 0.5, (20, 3))
STATISTICS = {"iqm": lambda x, axis: stats.trim_mean(x, 0.25, axis), "mean": np.mean}
LABELS = [
    "[a]",
    "*",
    'a&b_c^d~e#f%g$h{i}j\\k<l>m|n"o',
    "λ é ß Ж 中 🙂 \x00\x7f",
    "a\n\nb",
    "!`",
    "",
]


def assert_like_scipy(interval, samples, statistic, **options):
    theirs = stats.bootstrap(samples, statistic, method="percentile", random_state=0, **options)
    low, high = theirs.confidence_interval
    assert interval.mean == pytest.approx(statistic(*samples, axis=-1))
    assert [interval.low, interval.high] == pytest.approx([low, high], abs=0.04 * (high - low))


@pytest.mark.parametrize("name", STATISTICS)
def test_each_task_is_resampled_apart(name):
    def pooled(*tasks, axis):
        return STATISTICS[name](np.concatenate(tasks, axis=axis), axis)

    assert_like_scipy(aggregate_interval(OURS, name, method="bootstrap"), list(OURS.T), pooled)


def test_the_median_is_of_the_seeds_or_of_the_tasks_means():
    assert aggregate_interval([1, 2, 9], "median").mean == 2
    assert aggregate_interval([[0, 1, 9], [0, 5, 9]], "median").mean == 3


@pytest.mark.parametrize("paired", [False, True])
def test_a_difference(paired):
    def difference(ours, theirs, axis):
        return STATISTICS["iqm"](ours, axis) - STATISTICS["iqm"](theirs, axis)

    samples = (OURS[:, 0], THEIRS[:, 0])
    interval = difference_interval(*samples, paired=paired, method="bootstrap")
    assert_like_scipy(interval, samples, difference, paired=paired)


def test_the_probability_of_improvement_is_mann_and_whitneys():
    def chance(ours, theirs, axis):
        pairs = ours.shape[axis] * theirs.shape[axis]
        return stats.mannwhitneyu(ours, theirs, axis=axis, method="asymptotic").statistic / pairs

    samples = (OURS[:, 0].round(), THEIRS[:15, 0].round())  # With ties.
    assert_like_scipy(probability_of_improvement(*samples, method="bootstrap"), samples, chance)
    by_task = chance(OURS, THEIRS, axis=0)
    assert probability_of_improvement(OURS, THEIRS).mean == pytest.approx(by_task.mean())


def test_a_profile():
    profile = performance_profile([[1, 4], [2, 4], [3, 0]], [-1, 2, 4], method="bootstrap")
    assert profile.mean.tolist() == [1, 0.5, 0]
    assert profile.low.tolist() == pytest.approx([1, 1 / 6, 0])


def test_what_is_unknown_or_unusable():
    assert np.isnan(probability_of_improvement([1, np.nan], [0, 0])).all()
    alone = difference_interval([3], [1, 1])
    assert alone.mean == 2 and np.isnan(alone.low)
    with pytest.raises(ptq.ConfigError, match="the same seeds"):
        difference_interval([1, 2], [1, 2, 3], paired=True)
    with pytest.raises(ptq.ConfigError, match="3 and 1 tasks"):
        difference_interval(OURS, [1, 2])


def test_a_label_becomes_plain_latex():
    assert escaped("Q(λ) & 5%_é 中") == r"Q($\lambda$) \& 5\%\_\'{e} [U+4E2D]"
    text = latex([[["Method", "x"], ["-1", "-1.5 (-2 to 1)"]]], ["a\n\\bad"])
    assert r"{-1} & $-$1.5 ($-$2 to 1) \\" in text
    assert text.startswith("% a $\\backslash$bad\n")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_compiles_with_any_label(tmp_path):
    signs = "".join(map(chr, [*range(0x250), *range(0x370, 0x400), *range(0x2010, 0x2030), 0x2212]))
    rows = [[label, "1"] for label in [*LABELS, *signs]]
    (tmp_path / "table.tex").write_text(latex([[["Method", "x"], *rows]], LABELS), "ascii")
    page = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "page.tex").write_text(page)
    subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, check=True)
    assert "Missing character" not in (tmp_path / "page.log").read_text("latin-1")
