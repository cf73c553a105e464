import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="session")
def digits():
    """1,797 rows of 64 named pixels, as a frame."""
    return load_digits(as_frame=True).data


@pytest.fixture
def blobs():
    """300 rows around five centres, the first five rows one from each."""
    random = np.random.default_rng(0)
    centres = random.normal(scale=10, size=(5, 3))
    return np.tile(centres, (60, 1)) + random.normal(size=(300, 3))
