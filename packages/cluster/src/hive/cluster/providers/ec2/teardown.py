"""Removes a cluster's resources: all of them, or those that one `up` made."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import Aws, AwsError, Json
from hive.cluster.providers.ec2.instances import TERMINATED
from hive.cluster.providers.ec2.resources import Resources
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, POLLS_TO_CHANGE_STATE, polls
from hive.core import HiveError

_IN_USE = ("DependencyViolation", "InUse")

log = logging.getLogger("hive")


class Leftover(NamedTuple):
    id: str
    action: str
    parameter: str


def terminate(aws: Aws, ids: Sequence[str]) -> dict[str, AwsError]:
    """Returns what was refused. One bad id fails a whole call, so each is then tried alone."""
    try:
        if ids:
            aws.call("ec2:TerminateInstances", InstanceIds=list(ids))
    except AwsError as error:
        if len(ids) == 1 or not error.refused:
            return dict.fromkeys(ids, error)
        return {each: why for one in ids for each, why in terminate(aws, [one]).items()}
    return {}


@dataclass
class Teardown:
    resources: Resources
    report: Callable[[str], None]
    attempt: str | None = None
    """If given, only what bears this attempt's tag goes."""
    expected: set[str] = field(default_factory=set)
    """What exists, though a search by tag may not show it yet."""
    patient: bool = False
    """Whether there may be more that nobody knows of, and that has yet to show."""
    _failures: dict[str, AwsError] = field(default_factory=dict)
    _unsearched: dict[str, AwsError] = field(default_factory=dict)
    _copies: list[str] = field(default_factory=list)
    _removed: set[str] = field(default_factory=set)

    def run(self) -> None:
        """Whatever cannot go is named at the end, and holds back nothing else."""
        terminate(self.resources.aws, [each for each in self.expected if each.startswith("i-")])
        rounds = 0
        for number in polls(POLLS_TO_CHANGE_STATE):
            ending, staying = self._end_instances()
            if ending:
                self.report(f"{self.resources.cluster}: {ending} shutting down")
                continue
            rounds += 1
            found = self._remove_the_rest(in_use=bool(staying))
            more_may_show = (self.patient or self.expected) and number <= POLLS_TO_APPEAR
            if not (found or more_may_show) or rounds > 3 * POLLS_TO_APPEAR:
                return self._raise_failures()
        raise self._error("some instances are still shutting down.")

    def _end_instances(self) -> tuple[int, int]:
        """Returns how many are on their way out, and how many stay."""
        instances = self.resources.instances()
        self.expected -= {each.id for each in instances}
        present = [each for each in instances if each.state != TERMINATED]
        doomed = [each for each in present if self._is_doomed(each.fields)]
        self._copies = [each.id for each in doomed if each.is_copy and each.is_live]
        doomed = [each for each in doomed if each.id not in self._copies]
        live = [each.id for each in doomed if each.is_live and each.id not in self._failures]
        refused = terminate(self.resources.aws, live)
        self._failures |= {each: why for each, why in refused.items() if not why.is_missing}
        ending = sum(each.id not in self._failures for each in doomed)
        return ending, len(present) - ending

    def _is_doomed(self, resource: Json) -> bool:
        return self.attempt is None or tags.of(resource).get(tags.ATTEMPT) == self.attempt

    def _remove_the_rest(self, *, in_use: bool) -> bool:
        """Returns whether there was anything to try."""
        leftovers = list(self._leftovers(in_use=in_use))
        present = {each.id for each in leftovers}
        self.expected -= present
        for gone in [each for each in self._failures.keys() - present if not each.startswith("i-")]:
            del self._failures[gone]
        worth_trying = [each for each in leftovers if self._may_go(each.id)]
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

    def _may_go(self, resource_id: str) -> bool:
        failure = self._failures.get(resource_id)
        hopeless = failure and not failure.reason.endswith(_IN_USE)
        return not hopeless and resource_id not in self._removed

    def _leftovers(self, *, in_use: bool) -> Iterator[Leftover]:
        """While nodes stay, so does whatever they use."""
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
            for resource in filter(self._is_doomed, self._found_by(search)):
                if not (in_use and _is_attached(resource)):
                    yield Leftover(resource[parameter], action, parameter)

    def _found_by(self, search: Callable[[], list[Json]]) -> list[Json]:
        """One kind that cannot be searched does not keep the others from going."""
        if search.__name__ not in self._unsearched:
            try:
                return search()
            except AwsError as error:
                self._unsearched[search.__name__] = error
        return []

    def _raise_failures(self) -> None:
        if error := self._unsearched.pop("placement_groups", None):
            log.warning("A placement group may be left, which costs nothing. %s", error.message)
        for kind, error in self._unsearched.items():
            raise self._error(f"its {kind.replace('_', ' ')} may be left. {error.message}")
        if self._failures:
            first = next(iter(self._failures.values()))
            raise self._error(f"{', '.join(self._failures)} could not be removed. {first.message}")
        if self._copies:
            raise self._error(
                f"{', '.join(self._copies)} has its tags, but hive did not launch it and leaves it "
                f"alone. Terminate it in the console, or remove its {tags.CLUSTER} tag."
            )

    def _error(self, why: str) -> HiveError:
        name = self.resources.cluster
        return HiveError(
            f"{name} is not all gone: {why}",
            remedy=f"It may still cost money. Once that is mended, run `hive cluster down {name}`.",
        )


def _is_attached(resource: Json) -> bool:
    return any(map(resource.get, ("AssociationId", "Attachments", "Attachment")))
