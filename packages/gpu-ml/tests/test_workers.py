"""One real cluster for the whole module: two OpenSSH nodes, with a worker on each."""

import functools
import json
import os
import shlex
import socket
import ssl
from contextlib import ExitStack, nullcontext
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn.cluster
import sklearn.decomposition
import sklearn.linear_model
import sklearn.neighbors
import sklearn.preprocessing
from distributed.comm import parse_address
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_digits, load_wine
from typer.testing import CliRunner

import hive.ml
from hive.core import HiveError, InputError
from hive.ml import engine
from hive.ml.catalog import ESTIMATORS
from hive.ml.cli import app
from hive.ml.cli.session import WorkerOptions
from hive.ml.io.formats import table
from hive.ml.workers.certificates import new_credentials
from hive_testing.ec2 import moto_server
from hive_testing.openssh import OpenSsh
from hive_testing.processes import eventually, is_alive

pytestmark = pytest.mark.slow

DIGITS, _ = load_digits(return_X_y=True)
DIABETES = load_diabetes(return_X_y=True)
WINE = sklearn.preprocessing.scale(load_wine().data), load_wine().target
EXACT = {"tol": 1e-10, "max_iter": 10_000}
CASES = {
    "LinearRegression": (sklearn.linear_model, DIABETES, {}, "predict"),
    "Ridge": (sklearn.linear_model, DIABETES, {"alpha": 0.1}, "predict"),
    "Lasso": (sklearn.linear_model, DIABETES, {"alpha": 0.1, **EXACT}, "predict"),
    "ElasticNet": (sklearn.linear_model, DIABETES, {"alpha": 0.01, **EXACT}, "predict"),
    "LogisticRegression": (sklearn.linear_model, WINE, EXACT, "predict_proba"),
    "KMeans": (sklearn.cluster, (DIGITS,), {"n_clusters": 10, "init": DIGITS[:10]}, "transform"),
    "PCA": (sklearn.decomposition, (DIGITS,), {"n_components": 5}, "transform"),
    "TruncatedSVD": (sklearn.decomposition, (DIGITS,), {"algorithm": "arpack"}, "transform"),
    "NearestNeighbors": (sklearn.neighbors, WINE[:1], {}, "kneighbors"),
    "KNeighborsClassifier": (sklearn.neighbors, WINE, {}, "predict_proba"),
    "KNeighborsRegressor": (sklearn.neighbors, DIABETES, {}, "predict"),
    "StandardScaler": (sklearn.preprocessing, (DIGITS,), {}, "transform"),
}

# Every process has a folder of its own here, as if each machine had its own disk.
OWN_DISK = "/proc/self/cwd"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ExitStack() as stack:
        servers = [OpenSsh(tmp_path_factory.mktemp("sshd")) for _ in range(2)]
        for server in servers:
            stack.callback(server.stop)
        yield servers


@pytest.fixture(scope="module")
def connected(nodes, tmp_path_factory):
    """Gives the shared workers, and starts them if there are none."""
    home, scratch = tmp_path_factory.mktemp("hive"), tmp_path_factory.mktemp("scratch")
    (home / "hive.toml").write_text("".join(n.config(f"box{i}") for i, n in enumerate(nodes)))
    env = {
        **{name: os.environ[name] for name in ("PYTHONPATH", "AWS_EC2_METADATA_DISABLED")},
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "moto"),
        "AWS_ENDPOINT_URL": moto_server.url(),
        "TMPDIR": str(scratch),
    }

    @functools.cache
    def start():
        with pytest.MonkeyPatch.context() as patch:
            for name in ("HOME", "HIVE_HOME"):
                patch.setenv(name, str(home))
            workers = hive.ml.connect("box[0-1]", env=env, threads=1, memory_limit="2GB")
        workers.scratch = scratch
        return stack.enter_context(workers)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def workers(connected, monkeypatch):
    # Arrow is past the reach of the socket guard, so even the client must know no other S3.
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.url())
    return connected()


@pytest.fixture
def _discard_workers_afterwards(connected, workers):
    yield
    workers.close()
    connected.cache_clear()


@pytest.fixture
def ml(workers, monkeypatch):
    """The command line, whose `--on` gets the shared workers."""
    monkeypatch.setattr(WorkerOptions, "connect", lambda _: nullcontext(workers))
    monkeypatch.setattr(table, "CHUNK_BYTES", 12_000)

    def run(line):
        words = shlex.split(f"{line} --on all --json")
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    return run


def processes_of(workers):
    def belongs_to_workers(process):
        return (process.info["environ"] or {}).get("TMPDIR") == str(workers.scratch)

    return list(filter(belongs_to_workers, psutil.process_iter(["environ"])))


def lazy(array):
    return da.from_array(array, chunks=(len(array) // 4 + 1, *array.shape[1:]))


def test_each_node_has_one_worker_with_the_limits_asked_for(workers):
    actual = workers.client.scheduler_info()["workers"].values()
    limits = sorted((item["name"], item["nthreads"], item["memory_limit"]) for item in actual)
    assert limits == [("box0", 1, 2 * 1024**3), ("box1", 1, 2 * 1024**3)]
    assert (workers.names, workers.simulated) == (("box0", "box1"), False)
    assert set(CASES) == {kind.class_name for kind in ESTIMATORS.values()}


def assert_agrees(name, X):
    """Compare an estimator with scikit-learn's. `X` is the case's data as a Dask array."""
    module, data, parameters, method = CASES[name]
    expected = getattr(getattr(module, name)(**parameters).fit(*data), method)(data[0])
    model = getattr(hive.ml, name)(**parameters).fit(X, *map(lazy, data[1:]))
    (actual,) = da.compute(getattr(model, method)(lazy(data[0])))
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_agrees_with_scikit_learn(workers, name):
    assert_agrees(name, lazy(CASES[name][1][0]))


def test_a_worker_whose_memory_is_nearly_full_goes_on(workers):
    def set_limit(share_in_use, dask_worker):
        used = psutil.Process().memory_info().rss
        dask_worker.memory_manager.memory_limit = used / share_in_use if share_in_use else 2e9

    workers.client.run(set_limit, 0.9)
    try:
        assert_agrees("KMeans", lazy(DIGITS).map_blocks(np.copy))
    finally:
        workers.client.run(set_limit, None)


def test_a_client_without_the_clusters_key_is_turned_away(workers):
    stranger = new_credentials().security().get_connection_args("client")["ssl_context"]
    stranger.verify_mode = ssl.CERT_NONE
    for address in (workers.client.scheduler.address, *workers.client.nthreads()):
        host, _, port = parse_address(address)[1].rpartition(":")
        with (
            socket.create_connection((host, int(port)), timeout=60) as plain,
            pytest.raises((ssl.SSLError, ConnectionError)),
            stranger.wrap_socket(plain, suppress_ragged_eofs=False) as secured,
        ):
            secured.recv(1)


def test_the_key_is_in_no_command_variable_or_file_and_ports_are_on_loopback(workers, nodes):
    secret = workers.client.security.tls_client_key.splitlines()[2]
    processes = processes_of(workers)
    assert secret not in str([(item.cmdline(), item.environ()) for item in processes])
    folders = [workers.scratch, *(node.home for node in nodes)]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    sockets = [item for process in processes for item in process.net_connections()]
    assert {item.laddr.ip for item in sockets if item.status == "LISTEN"} == {"127.0.0.1"}


@pytest.fixture
def patients():
    frame = load_diabetes(as_frame=True).frame
    frame.to_parquet("a.parquet", row_group_size=100)
    return frame


def assert_fitted_on(frame):
    expected = sklearn.linear_model.Ridge().fit(frame.drop(columns="target"), frame.target)
    assert_allclose(hive.ml.load_model("m.npz").coef_, expected.coef_)
    return expected


def test_workers_read_a_shared_file_themselves(ml, patients, monkeypatch):
    monkeypatch.setattr("hive.ml.io.formats.parquet.ParquetTable._reader", None)
    report = ml("fit ridge a.parquet --target target -o m.npz")
    assert (report["rows"], report["workers"]) == (442, ["box0", "box1"])
    expected = assert_fitted_on(patients)
    ml("predict m.npz a.parquet -o out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, expected.predict(patients.iloc[:, :10]))
    ml("neighbors a.parquet a.parquet -k 1 --keep target -o out.csv")
    assert_array_equal(pd.read_csv("out.csv").neighbor_target, patients.target)


def test_a_file_that_the_nodes_lack_is_named_and_can_be_uploaded(ml, patients, nodes):
    line = f"fit ridge {OWN_DISK}/a.parquet --target target -o m.npz"
    with pytest.raises(InputError, match=r"box\[0-1\]: Cannot read .*No such file.*\n.*--upload"):
        ml(line)
    with pytest.raises(InputError, match=r"box\[0-1\]: Cannot read .*\n.*hive cluster put"):
        ml("fit ridge '~/new.parquet' --target target -o m.npz")
    for node, frame in zip(nodes, (patients, patients[::-1]), strict=True):
        frame.to_parquet(node.home / "a.parquet", row_group_size=100)
    with pytest.raises(InputError, match=r"box1 has a different .*a.parquet from this machine"):
        ml(line)
    ml(f"{line} --upload")
    assert_fitted_on(patients)


def test_data_need_not_be_on_this_machine(ml, patients, nodes):
    for node in nodes:
        patients.to_csv(node.home / "theirs.csv", index=False)
    ml("fit ridge ~/theirs.csv --target target -o m.npz")
    assert_fitted_on(patients)
    with pytest.raises(InputError, match=r"line \d+: column 'age' has .* which names no class"):
        ml("fit logistic-regression ~/theirs.csv --target age -o m.npz")


@pytest.mark.parametrize("address", ["s3://lab/visits", "s3://lab/visits/part-*"])
def test_workers_read_s3_with_their_own_credentials(ml, patients, address):
    s3 = moto_server.client("us-east-1", "s3")
    s3.create_bucket(Bucket="lab")
    s3.put_object(Bucket="lab", Key="visits/_SUCCESS", Body=b"")
    s3.put_object(Bucket="lab", Key="visits/part-0.parquet", Body=patients[:200].to_parquet())
    s3.put_object(Bucket="lab", Key="visits/part-1.parquet", Body=patients[200:].to_parquet())
    s3.put_object(Bucket="lab", Key="visits.csv", Body=patients.to_csv().encode())
    for data in (address, "s3://lab/visits.csv"):
        ml(f"fit ridge {data} --target target -o m.npz")
        assert_fitted_on(patients)
    with pytest.raises(InputError, match=r"box\[0-1\]: .*s3://lab/gone"):
        ml("fit ridge s3://lab/gone --target target -o m.npz")


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_survives_a_worker_that_is_killed_in_its_fit(workers, name, caplog):
    victim = Path("victim").absolute()

    def die_once(block, block_id):
        if block_id[0] == 3 and not victim.exists():
            victim.write_text(str(os.getpid()))
            psutil.Process().kill()
        return block

    X = CASES[name][1][0]
    assert_agrees(name, lazy(X).map_blocks(die_once, meta=X[:0]))
    assert not is_alive(int(victim.read_text()))
    workers.client.wait_for_workers(2, timeout=120)
    eventually(lambda: "It is being started again" in caplog.text)


def test_a_fit_survives_the_loss_of_held_data_between_its_passes(workers):
    _, data, parameters, _ = CASES["KMeans"]
    before = workers.client.run(os.getpid)
    victim, passes = next(iter(before.values())), []

    def kill_after_four_passes(done, total):
        passes.extend([True] * (done == total))
        if len(passes) == 4 and is_alive(victim):
            psutil.Process(victim).kill()

    blocks = workers.client.persist(lazy(data[0]).map_blocks(np.copy))
    workers.client.rebalance(blocks)
    with engine.report_progress(kill_after_four_passes):
        model = hive.ml.KMeans(**parameters).fit(blocks)
    expected = sklearn.cluster.KMeans(**parameters).fit(*data)
    assert not is_alive(victim)
    assert len(passes) > 8
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    workers.client.wait_for_workers(2, timeout=120)


def lose_box1(workers, caplog):
    for process in processes_of(workers):
        if process.info["environ"].get("HIVE_NODE") == "box1" and "python" in process.name():
            process.kill()
    eventually(lambda: "The worker on box1 has ended" in caplog.text)


@pytest.mark.usefixtures("_discard_workers_afterwards")
def test_the_other_workers_continue_when_a_node_is_lost(workers, caplog):
    lose_box1(workers, caplog)
    expected = sklearn.linear_model.Ridge().fit(*DIABETES)
    assert_allclose(hive.ml.Ridge().fit(*map(lazy, DIABETES)).coef_, expected.coef_)


@pytest.mark.usefixtures("_discard_workers_afterwards")
def test_losing_the_last_worker_ends_a_fit_with_the_cause_and_leaves_nothing(workers, caplog):
    def end_this_rank(block):
        for process in (psutil.Process().parent(), psutil.Process()):
            process.kill()

    lose_box1(workers, caplog)
    doomed = lazy(DIGITS).map_blocks(end_this_rank, meta=DIGITS[:0])
    with pytest.raises(HiveError, match=r"workers are gone. The worker on box0 has ended"), workers:
        hive.ml.PCA().fit(doomed)
    assert engine.current_client() is None
    assert (processes_of(workers), list(Path(workers.scratch).iterdir())) == ([], [])
