import os
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hive.ml.arrays import BlockCache
from hive.ml.kernels import scatter
from hive.ml.kernels.cpu import kmeans as cpu
from hive.ml.kernels.distances import cluster_sums, nearest


def exact_distances(X, centers):
    return np.square(X.astype(np.float64)[:, None] - centers).sum(axis=2)


@settings(max_examples=60)
@given(
    rows=st.sampled_from([1, 255, 256, 257, 700]),
    columns=st.integers(1, 40),
    count=st.integers(1, 20),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e3, 1e6]),
    gap=st.sampled_from([0, 1e4]),
    scale=st.sampled_from([1, 1e-25, 1e25]),
)
def test_the_nearest_center_is_exact_at_any_offset_spread_and_scale(
    rows, columns, count, dtype, offset, gap, scale
):
    random = np.random.default_rng(rows + columns)
    size = rows + count
    points = random.normal(size=(size, columns)) + offset + gap * random.choice([-1, 1], (size, 1))
    X, centers = np.split((points * scale).astype(dtype), [rows])
    exact = exact_distances(X, centers)
    labels, distances = nearest(X, centers)
    assert_array_equal(labels, exact.argmin(axis=1))
    assert_allclose(distances, exact.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3, 10, 18, 19])
@pytest.mark.parametrize("rows", [1, 6, 333])
def test_wide_rows_find_their_nearest_of_few_centers(rows, count):
    points = np.random.default_rng(count).normal(1e3, size=(rows + count, 203))
    X, centers = np.split(points.astype(np.float32), [rows])
    assert_array_equal(nearest(X, centers)[0], exact_distances(X, centers).argmin(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (129, 30), (127, 31), (4200, 77), (40, 513)])
def test_fused_products_are_right_at_the_edges_of_their_blocks(rows, columns, dtype, monkeypatch):
    monkeypatch.setattr(scatter, "MIN_FUSED_VALUES", 0)
    random = np.random.default_rng(rows)
    both, weights = random.normal(1e3, size=(rows, columns + 1)).astype(dtype), random.random(rows)
    actual = scatter.gram(both[:, :-1].copy(), both[:, -1:], weights, dtype)
    centered = both - np.average(both, axis=0, weights=weights)
    exact = centered.T @ (centered * weights[:, None])
    assert_allclose(actual.values, exact, rtol=0, atol=5 * rows * np.finfo(dtype).eps)


@pytest.mark.slow
def test_products_are_right_with_the_narrowest_vectors_too(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    size = "from hive.ml.kernels.cpu.simd import VECTOR_BYTES; print(VECTOR_BYTES)"
    assert subprocess.check_output([sys.executable, "-c", size]) == b"16\n"
    again = [sys.executable, "-m", "pytest", __file__, "-k", "wide_rows or fused_products"]
    subprocess.run([*again, "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"], check=True)


def test_a_tie_goes_to_the_first_center():
    random = np.random.default_rng(0)
    X, centers = (random.integers(3, size=(rows, 3)).astype(np.float32) for rows in (500, 9))
    assert_array_equal(nearest(X, centers)[0], exact_distances(X, centers).argmin(axis=1))


def test_float32_rows_are_summed_in_float64():
    X = np.full((100_000, 1), 0.1, np.float32)
    sums = cluster_sums(X, np.full(len(X), 2.0), X[:1], np.zeros(1))
    assert sums[0, 0] == pytest.approx(200_000 * float(X[0, 0]), rel=1e-10)
    assert sums[0, 1] == 200_000


@settings(max_examples=30)
@given(
    steps=st.lists(st.sampled_from([0, 1e-4, 0.03, 0.3, 5]), min_size=2, max_size=6),
    count=st.integers(1, 9),
    offset=st.sampled_from([0, 1e3]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_the_block_cache_changes_no_bit_of_a_result(steps, count, offset, dtype):
    random, cache = np.random.default_rng(count), BlockCache()
    X = (random.normal(size=(600, 3)) * [1, 1, 1e-9] + [offset, offset, 0]).astype(dtype)
    centers, origin = X[:count].astype(np.float64), X.mean(axis=0)
    for step in steps:
        centers = centers + step * random.normal(size=centers.shape) * random.random((count, 1))
        sums = cluster_sums(X, None, centers, origin, cache)
        assert_array_equal(sums, cluster_sums(X, None, centers, origin))
        members = np.eye(count)[exact_distances(X, centers).argmin(axis=1)].T
        shifted = X.astype(np.float64) - origin
        # A sum that cancels keeps the rounding of its terms.
        units = np.abs(shifted).sum(axis=0)
        assert_allclose(sums[:, :-1] / units, members @ shifted / units, rtol=0, atol=1e-13)


def test_rows_that_a_small_move_cannot_reach_are_skipped(blobs, monkeypatch):
    cache, scanned, argmin = BlockCache(), [], cpu.argmin
    monkeypatch.setattr(cpu, "argmin", lambda *a: scanned.append(len(a[1])) or argmin(*a))
    for move in (0, 0.01, 100):
        nearest(blobs, blobs[:5] + move, cache)
    assert scanned == [300, 0, 300]


@pytest.fixture
def compile_a_loop(tmp_path, monkeypatch):
    """A function that blocks folders with files, which stop even root, and locates the cache."""
    for folder in ("install", "home", "hive", "temporary"):
        (tmp_path / folder).mkdir()
    source = tmp_path / "install/loop.py"
    source.write_text(
        "from hive.ml.kernels.jit import compiled\n@compiled\ndef double(x): return 2 * x\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HIVE_HOME", str(tmp_path / "hive"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def run(*blocked):
        for name in blocked:
            (tmp_path / name).touch()
        assert runpy.run_path(str(source))["double"](4) == 8
        assert numba.config.CACHE_DIR == ""
        return [index.relative_to(tmp_path).parts[0] for index in tmp_path.rglob("*.nbi")]

    return run


INSTALL, HOME, HIVE = ["install/__pycache__"], ["home/.cache", "home/Library"], ["hive/cache"]


@pytest.mark.parametrize(
    ("blocked", "place"),
    [
        (HOME + HIVE, "install"),
        (INSTALL, "home"),
        (INSTALL + HOME, "hive"),
        (INSTALL + HOME + HIVE, "temporary"),
    ],
)
def test_compiled_code_is_kept_in_the_first_writable_place(compile_a_loop, blocked, place):
    assert compile_a_loop(*blocked) == [place]


def test_a_temporary_folder_that_others_can_write_is_not_used(compile_a_loop, tmp_path):
    shared = tmp_path / f"temporary/hive-numba-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert compile_a_loop(*INSTALL, *HOME, *HIVE) == []
