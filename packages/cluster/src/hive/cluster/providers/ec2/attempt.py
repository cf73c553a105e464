"""One `up`, and what it has made, so that it can roll back exactly that."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import AwsError, Json
from hive.cluster.providers.ec2.resources import Resources
from hive.cluster.providers.ec2.teardown import Teardown
from hive.core import HiveError


class Attempt:
    def __init__(self, resources: Resources, *, owner: str, extra_tags: Mapping[str, str]) -> None:
        self.id = secrets.token_hex(8)
        self.resources = resources
        self.owner = owner
        self.made: set[str] = set()
        self._extra_tags = extra_tags
        self._unanswered = 0

    def tags_for(self, kind: str, more: Mapping[str, str] | None = None) -> Json:
        """Tags go on in the call that makes a resource, so that none is ever without them."""
        own = {
            "Name": self.resources.cluster,
            tags.VERSION: str(tags.FORMAT_VERSION),
            tags.CLUSTER: self.resources.cluster,
            tags.OWNER: self.owner,
            tags.ATTEMPT: self.id,
            tags.CREATED_AT: tags.format_moment(datetime.now(UTC)),
        }
        everything = {**self._extra_tags, **own, **(more or {})}
        return {"ResourceType": kind, "Tags": tags.as_list(everything)}

    def make(self, action: str, **parameters: Any) -> Json:
        """Make a call that creates something. If it is cut short, it may have done so anyway."""
        self._unanswered += 1
        try:
            answer = self.resources.aws.call(action, **parameters)
        except AwsError as error:
            self._unanswered -= error.refused
            raise
        self.made.update(_ids_in(answer))
        self._unanswered -= 1
        return answer

    def roll_back(self, report: Callable[[str], None], cause: BaseException | None) -> None:
        if not self.made and not self._unanswered:
            return
        name, patient = self.resources.cluster, bool(self._unanswered)
        report(f"{name}: removing what this attempt made")
        try:
            Teardown(self.resources, report, self.id, set(self.made), patient=patient).run()
        except HiveError as error:
            first = cause.message if isinstance(cause, HiveError) else "`up` was interrupted."
            raise HiveError(
                f"{first} The rollback failed too: {error.message}",
                remedy=f"It may cost money until `hive cluster up` or `down {name}` succeeds.",
            ) from error


def _ids_in(answer: Json) -> list[str]:
    single = [
        answer.get("GroupId"),
        answer.get("AllocationId"),
        answer.get("PlacementGroup", {}).get("GroupName"),
    ]
    return [*filter(None, single), *(each["InstanceId"] for each in answer.get("Instances", ()))]
