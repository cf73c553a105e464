"""A researcher's day on rented machines, across `hive cluster` and `hive ml`."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

from hive_testing.ec2.fixture import ec2  # noqa: F401
from hive_testing.openssh import make_key

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_cluster_fits_a_model_loses_a_node_heals_and_is_removed(hive, ec2):  # noqa: F811
    make_key(Path.home() / ".ssh" / "id_ed25519")
    table = load_diabetes(as_frame=True).frame
    table.to_parquet("data.parquet", row_group_size=50)
    ec2.spec(nodes=4)
    first = hive.json("cluster", "up", "--yes")["nodes"]

    on_nodes = ("--on", "@train", "--upload", "--python", sys.executable)
    fit = hive("ml", "fit", "ridge", "data.parquet", "--target", "target", "-o", "m.npz", *on_nodes)
    assert "4 workers" in fit.stdout + fit.stderr

    ec2.in_region().terminate_instances({"InstanceIds": [first[2]["id"]]})
    healed = hive.json("cluster", "up", "--yes")["nodes"]
    kept = [old["id"] == new["id"] for old, new in zip(first, healed, strict=True)]
    assert kept == [True, True, False, True]

    hive("cluster", "put", "-w", "@train", "m.npz", "data.parquet", "~/")
    hive("cluster", "run", "-w", "train-2", "--", "hive ml predict m.npz data.parquet -o out.csv")
    hive("cluster", "get", "-w", "train-2", "out.csv", "results")
    [fetched] = Path("results").rglob("out.csv")
    features = table.drop(columns="target")
    expected = Ridge().fit(features, table["target"]).predict(features)
    assert pd.read_csv(fetched).iloc[:, -1].to_numpy() == pytest.approx(expected)

    hive("cluster", "down", "--yes")
    assert ec2.leftovers() == []
    assert not [node for node in hive.json("nodes") if node["cluster"]]
