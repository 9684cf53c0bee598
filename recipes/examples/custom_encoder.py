"""The image MDP with an encoder of your own, and all of `image_mdp`'s flags.

    python recipes/examples/custom_encoder.py --preset quick --data FOLDER

The encoder may use any library, since it is called once on the pools and never while training.
"""

import numpy as np

from ptq.recipes import image_mdp
from ptq.recipes.image_mdp import Config  # For a study that names this script.

__all__ = ["Config"]


def principal_components(images: np.ndarray) -> np.ndarray:
    """From `[n, rows, columns, channels]` to `[n, 32]`."""
    flat = images.reshape(len(images), -1)
    return np.linalg.svd(flat - flat.mean(axis=0), full_matrices=False).U[:, :32]


if __name__ == "__main__":
    image_mdp.main(encoder=principal_components)
