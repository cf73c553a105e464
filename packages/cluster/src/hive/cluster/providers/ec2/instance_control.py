"""Starts, stops, tags and terminates instances, and waits until searches show the change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from hive.cluster.plan import PENDING, RUNNING, STOPPED, STOPPING
from hive.cluster.providers.ec2 import retries, tags, teardown
from hive.cluster.providers.ec2.aws import AwsError
from hive.cluster.providers.ec2.instances import TERMINATED, Instance
from hive.cluster.providers.ec2.resources import ClusterResources
from hive.cluster.providers.ec2.retries import (
    POLLS_TO_APPEAR,
    POLLS_TO_CHANGE_STATE,
    polls,
    retry_not_found,
)
from hive.core import TimedOutError, fold_names

Predicate = Callable[[Instance], bool]


@dataclass(frozen=True)
class InstanceControl:
    """Changes the state of one cluster's instances, and reports their progress."""

    resources: ClusterResources
    report: Callable[[str], None]

    def wait(
        self, ids: Collection[str], done: Predicate, *, unless: Predicate | None = None
    ) -> list[Instance]:
        """Wait until all of `ids` are `done` or one meets `unless`, and return every instance."""
        for _ in polls(POLLS_TO_CHANGE_STATE):
            instances = self.resources.instances()
            watched = [instance for instance in instances if instance.id in ids]
            self._report_states(watched)
            if sum(map(done, watched)) == len(ids) or (unless and any(map(unless, watched))):
                return instances
        raise _timeout_error(ids)

    def wait_until_terminated(self, ids: Collection[str]) -> None:
        """Wait until the instances are terminated. One that is no longer listed counts as such."""
        for _ in polls(POLLS_TO_CHANGE_STATE):
            watched = [instance for instance in self.resources.instances() if instance.id in ids]
            if not (ending := [instance for instance in watched if instance.state != TERMINATED]):
                return
            self._report_states(ending)
        raise _timeout_error(ids)

    def _report_states(self, watched: Sequence[Instance]) -> None:
        names = defaultdict(list)
        for instance in watched:
            names[instance.state].append(f"{self.resources.cluster}-{instance.rank}")
        if names:
            self.report("; ".join(f"{fold_names(names[state])}: {state}" for state in names))

    def tag(self, ids: Sequence[str], values: Mapping[str, str]) -> None:
        """Set tags on instances, and retry while EC2 does not know them yet."""
        parameters = {"Resources": list(ids), "Tags": tags.as_list(values)}
        retry_not_found(lambda: self.resources.aws.call("ec2:CreateTags", **parameters), *ids)

    def terminate(self, ids: Collection[str]) -> None:
        """Terminate the instances, and wait until they are shutting down."""
        remaining = sorted(ids)
        for number in polls(POLLS_TO_APPEAR):
            refused = teardown.terminate(self.resources.aws, remaining)
            for error in refused.values():
                if not error.is_missing or number == POLLS_TO_APPEAR:
                    raise error
            if not (remaining := list(refused)):
                break
        self.wait(ids, lambda instance: not instance.is_live)

    def stop(self, ids: Collection[str]) -> None:
        """Stop the instances, and wait until they have stopped."""
        instances = self.wait(ids, lambda instance: instance.state != PENDING)
        if running := [
            instance.id
            for instance in instances
            if instance.id in ids and instance.state == RUNNING
        ]:
            self.resources.aws.call("ec2:StopInstances", InstanceIds=running)
        self.wait(ids, lambda instance: instance.state == STOPPED or not instance.is_live)

    def start(self, ids: Collection[str], timeout: timedelta | None) -> None:
        """Start all the instances or none, since some would be billed while the rest wait."""

        def start_all_or_none() -> None:
            try:
                self._start_once(ids)
            except AwsError as error:
                if retries.is_capacity_error(error):
                    self.stop(ids)
                raise

        retries.retry_for_capacity(
            start_all_or_none, cluster=self.resources.cluster, timeout=timeout, report=self.report
        )

    def _start_once(self, ids: Collection[str]) -> None:
        instances = self.wait(ids, lambda instance: instance.state != STOPPING)
        before = {
            instance.id: instance
            for instance in instances
            if instance.id in ids and instance.state == STOPPED
        }
        if not before:
            return
        self.resources.aws.call("ec2:StartInstances", InstanceIds=list(before))

        def has_failed(instance: Instance) -> bool:
            """Tell a failed start from the stale `stopped` state that EC2 shows for a while."""
            tried = instance.fields["LaunchTime"] > before[instance.id].fields["LaunchTime"]
            by_ec2 = instance.state_reason and not instance.state_reason.endswith("Shutdown")
            return not instance.is_live or bool(tried and by_ec2 and instance.state == STOPPED)

        try:
            instances = self.wait(
                before, lambda instance: instance.state == RUNNING, unless=has_failed
            )
        finally:
            for instance in before.values():
                self.tag([instance.id], {tags.EARLIER_HOURS: f"{instance.hours_run:.4f}"})
        if failed := [
            instance for instance in instances if instance.id in before and has_failed(instance)
        ]:
            raise retries.startup_error(failed[0])


def _timeout_error(ids: Collection[str]) -> TimedOutError:
    return TimedOutError(
        f"EC2 is still busy with {', '.join(sorted(ids))}.",
        remedy="See `hive cluster ls` for their state.",
    )
