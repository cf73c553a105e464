"""Starts, stops and ends instances, and waits until a search by tag shows that."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from hive.cluster.plan import PENDING, RUNNING, STOPPED, STOPPING
from hive.cluster.providers.ec2 import retries, tags, teardown
from hive.cluster.providers.ec2.aws import AwsError
from hive.cluster.providers.ec2.instances import TERMINATED, Instance
from hive.cluster.providers.ec2.resources import Resources
from hive.cluster.providers.ec2.retries import (
    POLLS_TO_APPEAR,
    POLLS_TO_CHANGE_STATE,
    polls,
    retry_not_found,
)
from hive.core import TimedOutError, fold_names

Test = Callable[[Instance], bool]


@dataclass(frozen=True)
class States:
    resources: Resources
    report: Callable[[str], None]

    def wait(
        self, ids: Collection[str], done: Test, *, unless: Test | None = None
    ) -> list[Instance]:
        """Wait until each of these is `done`, or one is `unless`. Returns all of the cluster's."""
        for _ in polls(POLLS_TO_CHANGE_STATE):
            seen = self.resources.instances()
            watched = [each for each in seen if each.id in ids]
            self._tell_of(watched)
            if sum(map(done, watched)) == len(ids) or (unless and any(map(unless, watched))):
                return seen
        raise _still_busy(ids)

    def wait_until_terminated(self, ids: Collection[str]) -> None:
        """For instances that have shown, and are ending. One that shows no more has ended."""
        for _ in polls(POLLS_TO_CHANGE_STATE):
            watched = [each for each in self.resources.instances() if each.id in ids]
            if not (ending := [each for each in watched if each.state != TERMINATED]):
                return
            self._tell_of(ending)
        raise _still_busy(ids)

    def _tell_of(self, instances: Sequence[Instance]) -> None:
        names = defaultdict(list)
        for instance in instances:
            names[instance.state].append(f"{self.resources.cluster}-{instance.rank}")
        if names:
            self.report("; ".join(f"{fold_names(names[state])}: {state}" for state in names))

    def tag(self, ids: Sequence[str], values: Mapping[str, str]) -> None:
        parameters = {"Resources": list(ids), "Tags": tags.as_list(values)}
        retry_not_found(lambda: self.resources.aws.call("ec2:CreateTags", **parameters), *ids)

    def terminate(self, ids: Collection[str]) -> None:
        left = sorted(ids)
        for number in polls(POLLS_TO_APPEAR):
            refused = teardown.terminate(self.resources.aws, left)
            for error in refused.values():
                if not error.is_missing or number == POLLS_TO_APPEAR:
                    raise error
            if not (left := list(refused)):
                break
        self.wait(ids, lambda each: not each.is_live)

    def stop(self, ids: Collection[str]) -> None:
        seen = self.wait(ids, lambda each: each.state != PENDING)
        if running := [each.id for each in seen if each.id in ids and each.state == RUNNING]:
            self.resources.aws.call("ec2:StopInstances", InstanceIds=running)
        self.wait(ids, lambda each: each.state == STOPPED or not each.is_live)

    def start(self, ids: Collection[str], timeout: timedelta | None) -> None:
        """All of them or none, since some would bill while the others wait for room."""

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
        seen = self.wait(ids, lambda each: each.state != STOPPING)
        before = {each.id: each for each in seen if each.id in ids and each.state == STOPPED}
        if not before:
            return
        self.resources.aws.call("ec2:StartInstances", InstanceIds=list(before))

        def has_failed(instance: Instance) -> bool:
            """For a while it may still show as stopped, as it was before."""
            tried = instance.fields["LaunchTime"] > before[instance.id].fields["LaunchTime"]
            by_ec2 = instance.state_reason and not instance.state_reason.endswith("Shutdown")
            return not instance.is_live or bool(tried and by_ec2 and instance.state == STOPPED)

        try:
            seen = self.wait(before, lambda each: each.state == RUNNING, unless=has_failed)
        finally:
            for instance in before.values():
                self.tag([instance.id], {tags.EARLIER_HOURS: f"{instance.hours_run:.4f}"})
        if failed := [each for each in seen if each.id in before and has_failed(each)]:
            raise retries.startup_error(failed[0])


def _still_busy(ids: Collection[str]) -> TimedOutError:
    return TimedOutError(
        f"EC2 is still busy with {', '.join(sorted(ids))}.",
        remedy="See `hive cluster ls` for how they fare.",
    )
