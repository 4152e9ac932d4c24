import numpy as np
import pytest

from rollbook.tasks.estimators.q_models.components import Components


def test_components_keep_the_distances_between_images_of_low_rank():
    rng = np.random.default_rng(0)
    images = (100 + rng.normal(size=(300, 5)) @ rng.normal(size=(5, 900))).astype(np.float32)
    reduced = Components.of(images, seed=0)(images)
    assert reduced.shape == (300, 5)
    distances = np.linalg.norm(images[1:] - images[0], axis=1)
    assert np.linalg.norm(reduced[1:] - reduced[0], axis=1) == pytest.approx(distances, rel=1e-3)
