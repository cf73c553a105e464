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


@pytest.fixture(scope="session")
def client():
    """Two worker processes, for `with client.as_current():`. One that is killed comes back."""
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture(scope="session")
def failed_checks():
    """The errors of those of scikit-learn's conformance checks that an estimator fails, by name."""
    from sklearn.utils.estimator_checks import check_estimator

    def run(estimator):
        results = check_estimator(estimator, on_fail=None, on_skip=None)
        assert len(results) > 30
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    return run
