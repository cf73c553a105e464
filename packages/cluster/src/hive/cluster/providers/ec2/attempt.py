"""Tracks the resources that one `up` creates, so that it can roll back exactly those."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from hive.cluster.providers.ec2 import tags
from hive.cluster.providers.ec2.aws import AwsError, Json
from hive.cluster.providers.ec2.resources import ClusterResources
from hive.cluster.providers.ec2.teardown import Teardown
from hive.core import HiveError


class LaunchAttempt:
    """One `up`, whose id is tagged on every resource that it creates."""

    def __init__(
        self, resources: ClusterResources, *, owner: str, extra_tags: Mapping[str, str]
    ) -> None:
        self.id = secrets.token_hex(8)
        self.resources = resources
        self.owner = owner
        self.created_ids: set[str] = set()
        self._extra_tags = extra_tags
        self._unanswered = 0

    def tags_for(self, kind: str, more: Mapping[str, str] | None = None) -> Json:
        """Return the tag specification for a new resource.

        Tags are set in the call that creates the resource, so that it is never without them.
        """
        hive_tags = {
            "Name": self.resources.cluster,
            tags.VERSION: str(tags.FORMAT_VERSION),
            tags.CLUSTER: self.resources.cluster,
            tags.OWNER: self.owner,
            tags.ATTEMPT: self.id,
            tags.CREATED_AT: tags.format_timestamp(datetime.now(UTC)),
        }
        all_tags = {**self._extra_tags, **hive_tags, **(more or {})}
        return {"ResourceType": kind, "Tags": tags.as_list(all_tags)}

    def create(self, action: str, **parameters: Any) -> Json:
        """Call an action that creates resources, and record their ids.

        A call that gets no answer may have created them anyway, so it is counted too.
        """
        self._unanswered += 1
        try:
            answer = self.resources.aws.call(action, **parameters)
        except AwsError as error:
            self._unanswered -= error.refused
            raise
        self.created_ids.update(_ids_in(answer))
        self._unanswered -= 1
        return answer

    def roll_back(self, report: Callable[[str], None], cause: BaseException | None) -> None:
        """Remove what this attempt created. If that fails too, raise an error with both causes."""
        if not self.created_ids and not self._unanswered:
            return
        name, may_be_more = self.resources.cluster, bool(self._unanswered)
        report(f"{name}: removing what this attempt made")
        try:
            Teardown(
                self.resources, report, self.id, set(self.created_ids), expect_more=may_be_more
            ).run()
        except HiveError as error:
            original = cause.message if isinstance(cause, HiveError) else "`up` was interrupted."
            raise HiveError(
                f"{original} The rollback failed too: {error.message}",
                remedy=f"It may cost money until `hive cluster up` or `down {name}` succeeds.",
            ) from error


def _ids_in(answer: Json) -> list[str]:
    single = [
        answer.get("GroupId"),
        answer.get("AllocationId"),
        answer.get("PlacementGroup", {}).get("GroupName"),
    ]
    return [
        *filter(None, single),
        *(instance["InstanceId"] for instance in answer.get("Instances", ())),
    ]
