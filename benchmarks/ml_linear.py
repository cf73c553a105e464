"""The ml benchmark's jobs for least squares, PCA and logistic regression."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from ml_jobs import Array, Job, Peer, fashion_mnist, in_chunks, relative_difference

COMPONENTS = 16


def regression_data() -> dict[str, Array]:
    """Return 2M x 100 random rows and a noisy linear target."""
    random = np.random.default_rng(0)
    X = random.standard_normal((2_000_000, 100), np.float32)
    noise = random.standard_normal(len(X), np.float32)
    return {"X": X, "y": X @ random.standard_normal(100, np.float32) + 3 + noise}


def pca_data() -> dict[str, Array]:
    """Return 1M x 128 random rows whose principal components have decreasing variances."""
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((128, 128)))[0]
    mixing = (0.95 ** np.arange(128)[:, None] * rotation).astype(np.float32)
    return {"X": random.standard_normal((1_000_000, 128), np.float32) @ mixing}


def classification_data() -> dict[str, Array]:
    """Return 1M x 50 rows in two classes, with a correlation of 0.5 between adjacent columns."""
    random = np.random.default_rng(0)
    correlation = 0.5 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    mixing = np.linalg.cholesky(correlation).T.astype(np.float32)
    X = random.standard_normal((1_000_000, 50), np.float32) @ mixing
    scores = X @ random.normal(0, 0.3, 50).astype(np.float32) + 0.5
    return {"X": X, "y": (scores > random.logistic(size=len(X))).astype(np.int64)}


def fashion_classes() -> dict[str, Array]:
    """Return the Fashion-MNIST training images and their labels."""
    return {name: array for name, array in fashion_mnist().items() if name != "queries"}


def fashion_numbers() -> dict[str, Array]:
    """Return the Fashion-MNIST training images, with the labels as a regression target."""
    return {name: array.astype(np.float32) for name, array in fashion_classes().items()}


def fashion_images() -> dict[str, Array]:
    """Return the Fashion-MNIST training images without labels."""
    return {"X": fashion_mnist()["X"]}


def linear(module: str, estimator: str, X: Array, y: Array, **parameters: Any) -> Array:
    """Fit a model, and return a row for each score: its coefficients, then its intercept."""
    if module.startswith("dask_ml"):
        X, y = in_chunks(X), in_chunks(y)
    model = getattr(import_module(module), estimator)(**parameters).fit(X, y)
    return np.column_stack([np.atleast_2d(model.coef_), np.ravel(model.intercept_)])


def least_squares(library: str, **parameters: Any) -> "partial[Array]":
    """Return a contender that fits the library's LinearRegression."""
    return partial(linear, f"{library}.linear_model", "LinearRegression", **parameters)


def logistic(library: str, **parameters: Any) -> "partial[Array]":
    """Return a contender that fits the library's LogisticRegression."""
    return partial(linear, f"{library}.linear_model", "LogisticRegression", **parameters)


def pca(library: str, X: Array, **parameters: Any) -> Array:
    """Fit the library's PCA, and return the variances of the components."""
    model = import_module(f"{library}.decomposition").PCA(COMPONENTS, **parameters)
    return np.asarray(model.fit(in_chunks(X) if library == "dask_ml" else X).explained_variance_)


def squared_error(model: Array, X: Array, y: Array) -> Array:
    """Return the mean squared error of a model that `linear` returned."""
    errors = X @ model[0, :-1].astype(np.float32) + model[0, -1] - y
    return np.array(np.mean(errors**2, dtype=np.float64))


def penalised_log_loss(model: Array, X: Array, y: Array) -> Array:
    """Return the objective that LogisticRegression minimises with C=1."""
    scores = (X @ model[:, :-1].T.astype(np.float32) + model[:, -1]).astype(np.float64)
    if len(model) == 1:
        scores = np.column_stack([np.zeros(len(X)), scores])
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(X)), y]
    return np.array((losses.sum() + (model[:, :-1] ** 2).sum() / 2) / len(X))


def least_squares_job(name: str, title: str, data: Any, rows: int, width: int) -> Job:
    """Build a job that compares hive's least squares with scikit-learn-intelex's and dask-ml's."""
    dask_ml = least_squares("dask_ml", solver="lbfgs", C=1e12)
    return Job(
        name,
        title,
        data,
        partial(least_squares("hive.ml"), device="cpu"),
        [
            Peer("scikit-learn-intelex", least_squares("sklearnex"), target=1.2),
            Peer("dask-ml", dask_ml, target=5, once=True),
        ],
        relative_difference,
        tolerance=1e-3,
        flops=rows * width**2,
        traffic=4 * rows * width,
        scaling=not name.startswith("fashion"),
        judge=squared_error,
    )


def pca_job(name: str, title: str, data: Any, rows: int, width: int) -> Job:
    """Build a job that compares hive's PCA with scikit-learn's and dask-ml's."""
    dask_ml = partial(pca, "dask_ml", svd_solver="randomized", iterated_power=4, random_state=0)
    return Job(
        name,
        title,
        data,
        partial(pca, "hive.ml", device="cpu"),
        [
            Peer("scikit-learn", partial(pca, "sklearn", svd_solver="covariance_eigh"), target=1),
            Peer("dask-ml", dask_ml, target=5, once=True),
        ],
        relative_difference,
        tolerance=1e-3,
        flops=rows * width**2,
        traffic=4 * rows * width,
        scaling=not name.startswith("fashion"),
    )


def scikit_learn(solver: str, *, once: bool = False) -> Peer:
    """Return scikit-learn's logistic regression with the given solver as a peer."""
    run = logistic("sklearn", solver=solver, max_iter=10_000)
    return Peer(f"scikit-learn, {solver}", run, target=2, once=once)


JOBS = [
    least_squares_job("least-squares", "Least squares, 2M x 100", regression_data, 2_000_000, 100),
    pca_job("pca", "PCA, 1M x 128, 16 components", pca_data, 1_000_000, 128),
    Job(
        "logistic",
        "Logistic regression, 1M x 50",
        classification_data,
        logistic("hive.ml", device="cpu"),
        [
            *map(scikit_learn, ("lbfgs", "newton-cg", "newton-cholesky")),
            Peer("dask-ml", logistic("dask_ml", solver="lbfgs"), target=5, once=True),
        ],
        relative_difference,
        tolerance=1e-4,
        # Six passes, the fewest in which Newton's own method converges.
        flops=6 * 4 * 1_000_000 * 50,
        traffic=6 * 4 * 1_000_000 * 50,
        scaling=True,
        judge=penalised_log_loss,
    ),
    least_squares_job(
        "fashion-least-squares", "Least squares, Fashion-MNIST", fashion_numbers, 60_000, 784
    ),
    pca_job("fashion-pca", "PCA, Fashion-MNIST, 16 components", fashion_images, 60_000, 784),
    Job(
        "fashion-logistic",
        "Logistic regression, Fashion-MNIST, 10 classes",
        fashion_classes,
        logistic("hive.ml", device="cpu"),
        # dask-ml has no multinomial model, and scikit-learn's other solvers take minutes.
        [scikit_learn("newton-cg", once=True)],
        relative_difference,
        tolerance=5e-3,
        # Forty passes, about as many as hive takes.
        flops=40 * 4 * 60_000 * 784 * 10,
        traffic=40 * 4 * 60_000 * 784,
        judge=penalised_log_loss,
    ),
]
