"""Removes a cluster's resources: all of them, or those that one `up` made."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json
from hive.cluster.providers.ec2.instances import TERMINATED
from hive.cluster.providers.ec2.resources import ClusterResources
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, POLLS_TO_CHANGE_STATE, polls
from hive.core import HiveError

_IN_USE = ("DependencyViolation", "InUse")

log = logging.getLogger("hive")


class Leftover(NamedTuple):
    """A resource to delete, with the action that deletes it and that action's id parameter."""

    id: str
    action: str
    parameter: str


def terminate(aws: Aws, ids: Sequence[str]) -> dict[str, AwsError]:
    """Terminate instances, and return the error for each one that was refused.

    One bad id fails the whole call, so after a refusal each id is tried alone.
    """
    try:
        if ids:
            aws.call("ec2:TerminateInstances", InstanceIds=list(ids))
    except AwsError as error:
        if len(ids) == 1 or not error.refused:
            return dict.fromkeys(ids, error)
        errors: dict[str, AwsError] = {}
        for instance_id in ids:
            errors |= terminate(aws, [instance_id])
        return errors
    return {}


@dataclass
class Teardown:
    """Terminates a cluster's instances, and then deletes the resources that they used."""

    resources: ClusterResources
    report: Callable[[str], None]
    attempt: str | None = None
    """If given, only the resources with this attempt's tag are removed."""
    expected: set[str] = field(default_factory=set)
    """The ids that are known to exist, though a search by tag may not show them yet."""
    expect_more: bool = False
    """Whether unknown resources may exist that searches do not show yet."""
    _failures: dict[str, AwsError] = field(default_factory=dict)
    _search_errors: dict[str, AwsError] = field(default_factory=dict)
    _copies: list[str] = field(default_factory=list)
    _removed: set[str] = field(default_factory=set)

    def run(self) -> None:
        """Remove all that can be removed, and then raise an error that names whatever is left."""
        terminate(
            self.resources.aws,
            [resource_id for resource_id in self.expected if resource_id.startswith("i-")],
        )
        rounds = 0
        for number in polls(POLLS_TO_CHANGE_STATE):
            ending, staying = self._end_instances()
            if ending:
                self.report(f"{self.resources.cluster}: {ending} shutting down")
                continue
            rounds += 1
            tried_any = self._remove_the_rest(in_use=bool(staying))
            more_may_show = (self.expect_more or self.expected) and number <= POLLS_TO_APPEAR
            if not (tried_any or more_may_show) or rounds > 3 * POLLS_TO_APPEAR:
                return self._raise_failures()
        raise self._error("some instances are still shutting down.")

    def _end_instances(self) -> tuple[int, int]:
        """Terminate the instances, and return how many are ending and how many stay."""
        instances = self.resources.instances()
        self.expected -= {instance.id for instance in instances}
        present = [instance for instance in instances if instance.state != TERMINATED]
        targets = [instance for instance in present if self._should_remove(instance.fields)]
        self._copies = [
            instance.id for instance in targets if instance.is_copy and instance.is_live
        ]
        targets = [instance for instance in targets if instance.id not in self._copies]
        live = [
            instance.id
            for instance in targets
            if instance.is_live and instance.id not in self._failures
        ]
        refused = terminate(self.resources.aws, live)
        self._failures |= {
            instance_id: error for instance_id, error in refused.items() if not error.is_missing
        }
        ending = sum(instance.id not in self._failures for instance in targets)
        return ending, len(present) - ending

    def _should_remove(self, resource: Json) -> bool:
        return self.attempt is None or tags.of(resource).get(tags.ATTEMPT) == self.attempt

    def _remove_the_rest(self, *, in_use: bool) -> bool:
        """Try to delete the other resources, and return whether there were any to try."""
        leftovers = list(self._leftovers(in_use=in_use))
        present = {leftover.id for leftover in leftovers}
        self.expected -= present
        for gone in [key for key in self._failures.keys() - present if not key.startswith("i-")]:
            del self._failures[gone]
        worth_trying = [leftover for leftover in leftovers if self._is_worth_trying(leftover.id)]
        for leftover in worth_trying:
            self._remove(leftover)
        return bool(worth_trying)

    def _remove(self, leftover: Leftover) -> None:
        try:
            self.resources.aws.call(leftover.action, **{leftover.parameter: leftover.id})
        except AwsError as error:
            if not error.is_missing:
                self._failures[leftover.id] = error
                return
        self._removed.add(leftover.id)
        self._failures.pop(leftover.id, None)

    def _is_worth_trying(self, resource_id: str) -> bool:
        failure = self._failures.get(resource_id)
        is_permanent = failure and not failure.reason.endswith(_IN_USE)
        return not is_permanent and resource_id not in self._removed

    def _leftovers(self, *, in_use: bool) -> Iterator[Leftover]:
        """Yield the resources to delete, except those that the remaining nodes still use."""
        find = self.resources
        kinds = [
            (find.addresses, "ec2:ReleaseAddress", "AllocationId"),
            (find.volumes, "ec2:DeleteVolume", "VolumeId"),
            (find.interfaces, "ec2:DeleteNetworkInterface", "NetworkInterfaceId"),
        ]
        if not in_use:
            kinds.append((find.placement_groups, "ec2:DeletePlacementGroup", "GroupName"))
            kinds.append((find.security_groups, "ec2:DeleteSecurityGroup", "GroupId"))
        for search, action, parameter in kinds:
            for resource in filter(self._should_remove, self._try_search(search)):
                if not (in_use and _is_attached(resource)):
                    yield Leftover(resource[parameter], action, parameter)

    def _try_search(self, search: Callable[[], list[Json]]) -> list[Json]:
        """Run a search, and record a failure so that the other kinds of resource still go."""
        if search.__name__ not in self._search_errors:
            try:
                return search()
            except AwsError as error:
                self._search_errors[search.__name__] = error
        return []

    def _raise_failures(self) -> None:
        if error := self._search_errors.pop("placement_groups", None):
            log.warning("A placement group may be left, which costs nothing. %s", error.message)
        for kind, error in self._search_errors.items():
            raise self._error(f"its {kind.replace('_', ' ')} may be left. {error.message}")
        if self._failures:
            first = next(iter(self._failures.values()))
            raise self._error(f"{', '.join(self._failures)} could not be removed. {first.message}")
        if self._copies:
            raise self._error(
                f"{', '.join(self._copies)} has its tags, but hive did not launch it and leaves it "
                f"alone. Terminate it in the console, or remove its {tags.CLUSTER} tag."
            )

    def _error(self, reason: str) -> HiveError:
        name = self.resources.cluster
        return HiveError(
            f"{name} is not all gone: {reason}",
            remedy=f"It may still cost money. Once that is fixed, run `hive cluster down {name}`.",
        )


def _is_attached(resource: Json) -> bool:
    return any(map(resource.get, ("AssociationId", "Attachments", "Attachment")))
