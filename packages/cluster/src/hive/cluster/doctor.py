"""The checks that this package adds to `hive doctor`."""

from collections.abc import Iterator

from hive.cluster.cluster import Cluster, list_clusters
from hive.cluster.plan import RUNNING
from hive.cluster.providers.ec2.aws import Aws, is_configured
from hive.cluster.providers.registry import installed
from hive.core import Diagnosis, HiveError, fold_names


def aws() -> Iterator[Diagnosis]:
    """Check the AWS credentials.

    A failure is only a warning, since AWS may be set up for something other than hive.
    """
    if not is_configured():
        yield Diagnosis("ok", "AWS is not set up, and only `provider: ec2` needs it.")
        return
    try:
        session = Aws(None, None)
        arn = session.identity.arn
    except HiveError as error:
        yield Diagnosis("warning", error.message, remedy=error.remedy)
    else:
        yield Diagnosis("ok", f"Signed in as {arn}. Default region: {session.region or 'none'}.")


def clusters() -> Iterator[Diagnosis]:
    """Check that every provider loads and that every cluster is running."""
    for failure in installed().failures:
        yield Diagnosis("failed", failure, remedy="Reinstall or remove it.")
    existing = list_clusters()
    if not existing:
        yield Diagnosis("ok", "No cluster is up.")
    yield from map(_diagnose, existing)


def _diagnose(cluster: Cluster) -> Diagnosis:
    try:
        nodes = cluster.refresh()
    except HiveError as error:
        return Diagnosis("failed", f"{cluster.name}: {error.message}", remedy=error.remedy)
    not_running = fold_names(node.name for node in nodes if node.state != RUNNING)
    if nodes and not not_running:
        return Diagnosis("ok", f"{cluster.name} is running.")
    return Diagnosis(
        "warning",
        f"{not_running or cluster.name}: not running.",
        remedy=f"Run `hive cluster up` with its spec, or `hive cluster down {cluster.name}`.",
    )
