"""Craftax's drawing libraries are imported only when something is drawn."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
import ptq

ptq.envs.CraftaxClassic().action_names
print("matplotlib" in sys.modules)

from craftax.craftax_classic.util import noise
figure = noise.plt.figure
import matplotlib.pyplot
print(figure is matplotlib.pyplot.figure)
"""


def test_loading_the_game_leaves_matplotlib_out_and_craftax_can_still_draw():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert printed.split()[-2:] == ["False", "True"]
