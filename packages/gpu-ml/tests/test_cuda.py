"""The CUDA source itself: through NVRTC, and on the CPU under AddressSanitizer against NumPy."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hive.ml.devices import to_device, to_host
from hive.ml.kernels import reference
from hive.ml.kernels.cuda import launchers, self_check
from hive.ml.kernels.distances import nearest
from hive.ml.kernels.queries import Metric, TopK, prepare_queries
from hive_testing import needs
from hive_testing.gpu.runner import KernelFault

COMPILE = """
import sys
from cupy_backends.cuda.libs import nvrtc
from cupy.cuda.compiler import _NVRTCProgram
from hive.ml.kernels.cuda import launchers

for architecture in sys.argv[1:]:
    program = _NVRTCProgram(launchers.source(), name_expressions=launchers.KERNELS, method="cubin")
    code, symbols = program.compile((*launchers.OPTIONS, f"-arch={architecture}"))
    assert code.startswith(b"\\x7fELF") and not nvrtc.getProgramLog(program.ptr).strip()
    print(sum(symbol.encode() in code for symbol in symbols.values()))
"""


@pytest.mark.frameworks
def test_nvrtc_compiles_every_kernel_without_a_warning():
    needs.module("cupy")
    command = [sys.executable, "-c", COMPILE, "sm_80", "sm_90", "sm_100"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.split() == [str(launchers.source().count("__global__") * 2)] * 3, (
        result.stderr
    )


def points(kind, rows, width, dtype):
    random = np.random.default_rng(rows)
    values = random.normal(size=(rows, width))
    return {
        "ties": random.integers(3, size=(rows, width)),
        "offset": values + 1e3,
        "far apart": values + random.choice([-1e5, 1e5], (rows, 1)),
        "huge": values * 1e25,
        "tiny": values * 1e-25,
    }[kind].astype(dtype)


CASES = [
    ("ties", 70, 3, np.float32),
    ("offset", 133, 33, np.float32),
    ("far apart", 40, 5, np.float32),
    ("huge", 20, 2, np.float32),
    ("tiny", 20, 2, np.float32),
    ("offset", 1, 1, np.float64),
    ("far apart", 33, 65, np.float64),
]


@pytest.mark.parametrize(("kind", "rows", "width", "dtype"), CASES)
def test_the_k_means_kernels_match_numpy(gpu, kind, rows, width, dtype):
    X, centers = np.split(points(kind, rows + 6, width, dtype), [rows])
    weights, origin = np.linspace(0, 2, rows), X.mean(axis=0, dtype=np.float64)
    exact = np.square(X.astype(np.float64)[:, None] - centers).sum(axis=2)
    members = np.eye(6)[exact.argmin(axis=1)].T * weights
    sums = np.column_stack([members @ (X - origin), members.sum(axis=1)])
    X, centers, weights, origin = to_device((X, centers, weights, origin), gpu)
    labels = launchers.argmin(X, centers)
    assert_array_equal(labels.get(), exact.argmin(axis=1))
    assert_allclose(launchers.measure(X, centers, labels).get(), exact.min(axis=1), rtol=1e-12)
    assert_allclose(launchers.accumulate(X, weights, labels, origin, 6).get(), sums, rtol=1e-9)


@pytest.mark.parametrize("metric", Metric)
@pytest.mark.parametrize(("kind", "rows", "width", "dtype"), CASES)
def test_the_top_k_kernel_matches_numpy(gpu, exact_keys, metric, kind, rows, width, dtype):
    X, queries = np.split(points(kind, rows + 3, width, dtype), [rows])
    keys, count = exact_keys(queries, X, metric.name.lower()), min(4, rows)
    best = TopK.empty(gpu, 3, count)
    launchers.top_k(
        gpu.asarray(X), 2**31, prepare_queries(gpu.asarray(queries), metric, X.dtype), best
    )
    actual_keys, indices = to_host(best)
    assert_allclose(actual_keys, np.sort(keys)[:, :count], rtol=1e-9, atol=1e-15 * (metric == 1))
    if (kind, metric) != ("ties", Metric.COSINE):  # Rounding orders rows of one direction.
        assert_array_equal(indices - 2**31, np.argsort(keys, kind="stable")[:, :count])


def test_less_free_memory_gives_smaller_tiles_and_the_same_results(
    stand_in_gpu, kernel_runner, monkeypatch
):
    X, centers = to_device(np.split(points("offset", 45, 3, np.float32), [40]), stand_in_gpu)
    launches, launch = [], kernel_runner.launch
    monkeypatch.setattr(kernel_runner, "launch", lambda *a: launches.append(a[0]) or launch(*a))

    def run():
        best = TopK.empty(stand_in_gpu, 5, 3)
        launchers.top_k(X, 0, prepare_queries(centers, Metric.EUCLIDEAN, X.dtype), best)
        return to_host((launchers.argmin(X, centers), *best))

    with_free_memory = run()
    stand_in_gpu.free_bytes = 2**14
    np.testing.assert_equal(run(), with_free_memory)
    assert launches.count("argmin<float>") == launches.count("top_k<float>") == 1 + 3


def test_the_sanitizer_sees_an_overrun_and_the_runner_a_wrong_type(kernel_runner):
    X, rows, width = np.ones((2, 3)), np.int64(2), np.int64(3)
    inputs = (X, X, np.zeros(2, np.int32), rows, width)
    with pytest.raises(KernelFault, match="heap-buffer-overflow"):
        kernel_runner.launch("measure<double>", 1, 64, (*inputs, np.empty(1)))
    with pytest.raises(KernelFault, match="wrong type"):
        kernel_runner.launch("measure<double>", 1, 64, (*inputs, np.empty(2, np.float32)))


def refuse(*_):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("broken", "words"),
    [(lambda X, centers: reference.argmin(X, centers) * 0, "differs"), (refuse, "no kernel image")],
)
def test_a_kernel_that_fails_its_self_check_falls_back_to_plain_cupy_with_one_warning(
    stand_in_gpu, blobs, broken, words, monkeypatch, caplog
):
    monkeypatch.setattr(launchers, "argmin", broken)
    monkeypatch.setattr(
        self_check, "_choose_implementation", cache(self_check._choose_implementation.__wrapped__)
    )
    X = stand_in_gpu.asarray(blobs[:20])
    for _ in range(2):
        assert_array_equal(nearest(X, X[:5])[0].get(), np.arange(20) % 5)
    (warning,) = caplog.messages
    assert "CUDA kernel argmin" in warning
    assert words in warning
