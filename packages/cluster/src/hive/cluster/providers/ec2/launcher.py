"""Fills a cluster's empty ranks, all in one call or not at all.

Another `up` may be doing the same from another machine, or may have been killed a moment ago, and
a search by tag shows its instances only after a while. Two things keep that from doubling the bill:

- The client token is a digest of the instances that the launcher saw. EC2 lets one request have
  it, and tells the second launcher so, who then waits for the first one's instances to show.
- A token counts within one zone only. So a launcher looks again, and gives up its own instances if
  earlier ones hold their ranks.

A refused request uses its token up too. The next one is derived from it, and since a rival may
then hold another, the launcher looks again in that case as well.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from hive.cluster.plan import RUNNING
from hive.cluster.providers.ec2 import elastic_ip, retries, security_group, tags
from hive.cluster.providers.ec2.attempt import LaunchAttempt
from hive.cluster.providers.ec2.aws import AwsError, Json
from hive.cluster.providers.ec2.capacity_reservations import wait_until_active
from hive.cluster.providers.ec2.instance_control import InstanceControl
from hive.cluster.providers.ec2.instances import TOKEN_PREFIX, Instance, by_rank, duplicates
from hive.cluster.providers.ec2.launch_request import LaunchRequest
from hive.cluster.providers.ec2.lifetime import deadline_for
from hive.cluster.providers.ec2.login_keys import LoginKey
from hive.cluster.providers.ec2.offers import Offer, OfferCatalog
from hive.cluster.providers.ec2.prices import Prices
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, pause, polls, retry_not_found
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.core import InputError, RefusedError

_TOKEN_TAKEN = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_GROUP_ELSEWHERE = "InvalidPlacementGroup.InUse"


@dataclass(kw_only=True)
class Launcher:
    """Launches the instances of one `up`, and tries each offer until one has capacity."""

    spec: Ec2Spec
    attempt: LaunchAttempt
    catalog: OfferCatalog
    prices: Prices
    login: LoginKey
    control: InstanceControl
    report: Callable[[str], None]
    _groups: list[Json] = field(default_factory=list)
    _salt: str = ""
    _waits_for_group: int = 0

    def fill(self, ranks: Sequence[int]) -> None:
        """Give each rank a running instance, and retry for capacity until the spec's timeout."""
        retries.retry_for_capacity(
            lambda: self._try_each_offer(ranks),
            cluster=self.spec.name,
            timeout=self.spec.timeout,
            report=self.report,
        )

    def _try_each_offer(self, ranks: Sequence[int]) -> None:
        """Fill the ranks from the first offer with capacity, or raise a capacity error."""
        refusals: list[tuple[Offer, AwsError]] = []
        while True:
            instances = self.attempt.resources.instances()
            ranked = by_rank(instances)
            if not (missing := [rank for rank in ranks if rank not in ranked]):
                return
            offers = self.catalog.offers(next(iter(ranked.values()), None))
            offer = next(
                (candidate for candidate in offers if not _was_refused(candidate, refusals)),
                offers[0],
            )
            try:
                self._launch(
                    offer,
                    missing,
                    instances,
                    may_race=len({candidate.zone for candidate in offers}) > 1,
                )
            except AwsError as error:
                if not retries.is_capacity_error(error):
                    raise
                self.report(f"No capacity for {len(missing)} of {offer}")
                refusals.append((offer, error))
                if all(_was_refused(other, refusals) for other in offers):
                    # Another round is worthwhile if any of the shortages may pass.
                    errors = (refusal for _, refusal in reversed(refusals))
                    raise next(filter(retries.is_temporary_shortage, errors), error) from None

    def _launch(
        self, offer: Offer, ranks: Sequence[int], instances: list[Instance], *, may_race: bool
    ) -> None:
        if offer.reservation:
            wait_until_active(self.catalog.aws, offer.reservation, self.report)
        self._prepare_for(offer)
        self.report(f"Asking for {len(ranks)} of {offer}")
        token = self._token(instances)
        try:
            ids = self._run_instances(offer, ranks, instances, token)
        except AwsError as error:
            if error.reason in _TOKEN_TAKEN:
                self._wait_for_other_launcher({instance.id for instance in instances})
                return
            self._salt = token
            if error.reason != _GROUP_ELSEWHERE:
                raise
            self._wait_for_placement_group(offer, instances)
        else:
            self._wait_until_running(
                ids,
                watch_s=POLLS_TO_APPEAR * retries.poll_interval_s()
                if may_race or self._salt
                else 0,
            )

    def _token(self, instances: list[Instance]) -> str:
        groups = sorted(group["GroupId"] for group in self._groups)
        state = " ".join([self._salt, *groups, *sorted(instance.id for instance in instances)])
        return TOKEN_PREFIX + hashlib.sha256(state.encode()).hexdigest()[:48]

    def _run_instances(
        self, offer: Offer, ranks: Sequence[int], instances: list[Instance], token: str
    ) -> set[str]:
        own_groups = [group["GroupId"] for group in self._groups]
        parameters = LaunchRequest(
            spec=self.spec,
            offer=offer,
            ranks=ranks,
            groups=list(dict.fromkeys([*own_groups, *self.spec.security_groups])),
            attempt=self.attempt,
            login=self.login,
            deadline=self._deadline(offer, instances),
            hourly_price=self.prices.of(offer),
        ).parameters()
        answer = retry_not_found(
            lambda: self.attempt.create("ec2:RunInstances", ClientToken=token, **parameters),
            *own_groups,
            self.attempt.resources.group_name,
        )
        return {instance["InstanceId"] for instance in answer["Instances"]}

    def _deadline(self, offer: Offer, instances: list[Instance]) -> datetime | None:
        own = deadline_for(self.spec.max_lifetime, by_rank(instances).values())
        latest = offer.reservation.nodes_end_at if offer.reservation else None
        return min(filter(None, (own, latest)), default=None)

    def _wait_for_other_launcher(self, known: set[str]) -> None:
        self.report(f"Another `up` of {self.spec.name} may have come first; looking for its nodes")
        for _ in polls(POLLS_TO_APPEAR):
            if any(instance.id not in known for instance in self.attempt.resources.instances()):
                return
        # EC2 remembers a token for a day after its instances vanish, so these have ended or never
        # started. A new token is needed.
        self._salt = secrets.token_hex(8)

    def _wait_for_placement_group(self, offer: Offer, instances: list[Instance]) -> None:
        """Wait for the instances that tie the group to another zone: ours, or another `up`'s."""
        busy = f"The placement group {offer.placement_group} is in use outside {offer.zone}"
        self._waits_for_group += 1
        if self._waits_for_group > POLLS_TO_APPEAR:
            remedy = "End the instances that are in it, or set `placement_group: false`."
            raise RefusedError(f"{busy}.", remedy=remedy)
        self.report(f"{busy}; waiting")
        self.control.wait_until_terminated(
            [instance.id for instance in instances if not instance.is_live]
        )
        pause()

    def _wait_until_running(self, ids: Collection[str], *, watch_s: float) -> None:
        """Wait until all the new instances run, or terminate them all if one dies or is surplus."""
        watch_until = time.monotonic() + watch_s
        instances = self.control.wait(
            ids, lambda instance: instance.state == RUNNING, unless=_has_ended
        )
        if watch_s:
            time.sleep(max(watch_until - time.monotonic(), 0))
            instances = self.attempt.resources.instances()
        launched = [instance for instance in instances if instance.id in ids]
        dead = [instance for instance in launched if not instance.is_live]
        if not dead and not any(instance.id in ids for instance in duplicates(instances)):
            return
        self.control.terminate(ids)
        if causes := [instance for instance in dead if instance.rank not in by_rank(instances)]:
            error = retries.startup_error(causes[0])
            if retries.is_capacity_error(error):
                # Until then they tie the placement group to their zone.
                self.control.wait_until_terminated(ids)
            raise error

    def _prepare_for(self, offer: Offer) -> None:
        vpc = offer.subnet["VpcId"]
        self._groups = self._groups or self._security_groups(vpc)
        if elsewhere := [group["VpcId"] for group in self._groups if group["VpcId"] != vpc]:
            raise InputError(
                f"{self.spec.name} has a security group in {elsewhere[0]}, not in {vpc}.",
                remedy=f"Run `hive cluster down {self.spec.name}` first.",
            )
        if offer.placement_group == self.attempt.resources.group_name:
            self._create_placement_group(offer.placement_group)
        if offer.needs_elastic_ip:
            elastic_ip.allocate(self.attempt)

    def _security_groups(self, vpc: str) -> list[Json]:
        groups = self.attempt.resources.security_groups()
        if not (own := security_group.own_group(groups)):
            groups.append(own := security_group.create_group(self.attempt, vpc))
        if (owner := tags.of(own).get(tags.OWNER, self.attempt.owner)) != self.attempt.owner:
            message = f"{owner} has just made a cluster named {self.spec.name}."
            raise RefusedError(message, remedy="Choose another name.")
        security_group.allow_node_traffic(self.catalog.aws, own)
        return groups

    def _create_placement_group(self, name: str) -> None:
        if name in self.attempt.created_ids:
            return
        try:
            self.attempt.create(
                "ec2:CreatePlacementGroup",
                GroupName=name,
                Strategy="cluster",
                TagSpecifications=[self.attempt.tags_for("placement-group")],
            )
        except AwsError as error:
            if error.reason != "InvalidPlacementGroup.Duplicate":
                raise


def _was_refused(offer: Offer, refused: Sequence[tuple[Offer, AwsError]]) -> bool:
    return any(offer == other for other, _ in refused)


def _has_ended(instance: Instance) -> bool:
    return not instance.is_live
