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
from hive.cluster.providers.ec2.attempt import Attempt
from hive.cluster.providers.ec2.aws import AwsError, Json
from hive.cluster.providers.ec2.capacity_reservations import wait_until_active
from hive.cluster.providers.ec2.instance_control import States
from hive.cluster.providers.ec2.instances import TOKEN_PREFIX, Instance, by_rank, duplicates
from hive.cluster.providers.ec2.launch_request import Request
from hive.cluster.providers.ec2.lifetime import deadline_for
from hive.cluster.providers.ec2.login_keys import Login
from hive.cluster.providers.ec2.offers import Market, Offer
from hive.cluster.providers.ec2.prices import Prices
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, pause, polls, retry_not_found
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.core import InputError, RefusedError

_TOKEN_TAKEN = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_GROUP_ELSEWHERE = "InvalidPlacementGroup.InUse"


@dataclass(kw_only=True)
class Launcher:
    spec: Ec2Spec
    attempt: Attempt
    market: Market
    prices: Prices
    login: Login
    states: States
    report: Callable[[str], None]
    _groups: list[Json] = field(default_factory=list)
    _salt: str = ""
    _waits_for_group: int = 0

    def fill(self, ranks: Sequence[int]) -> None:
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
            seen = self.attempt.resources.instances()
            holders = by_rank(seen)
            if not (missing := [rank for rank in ranks if rank not in holders]):
                return
            offers = self.market.offers(next(iter(holders.values()), None))
            offer = next((o for o in offers if not _among(o, refusals)), offers[0])
            try:
                self._launch(offer, missing, seen, rivals=len({o.zone for o in offers}) > 1)
            except AwsError as error:
                if not retries.is_capacity_error(error):
                    raise
                self.report(f"No capacity for {len(missing)} of {offer}")
                refusals.append((offer, error))
                if all(_among(other, refusals) for other in offers):
                    # Another round is worthwhile if any of the shortages may pass.
                    errors = (refusal for _, refusal in reversed(refusals))
                    raise next(filter(retries.is_temporary_shortage, errors), error) from None

    def _launch(
        self, offer: Offer, ranks: Sequence[int], seen: list[Instance], *, rivals: bool
    ) -> None:
        if offer.reservation:
            wait_until_active(self.market.aws, offer.reservation, self.report)
        self._prepare_for(offer)
        self.report(f"Asking for {len(ranks)} of {offer}")
        token = self._token(seen)
        try:
            ids = self._run_instances(offer, ranks, seen, token)
        except AwsError as error:
            if error.reason in _TOKEN_TAKEN:
                self._wait_for_other_launcher({each.id for each in seen})
                return
            self._salt = token
            if error.reason != _GROUP_ELSEWHERE:
                raise
            self._wait_for_placement_group(offer, seen)
        else:
            self._see_through(
                ids,
                watch_s=POLLS_TO_APPEAR * retries.poll_interval_s() if rivals or self._salt else 0,
            )

    def _token(self, seen: list[Instance]) -> str:
        groups = sorted(group["GroupId"] for group in self._groups)
        state = " ".join([self._salt, *groups, *sorted(each.id for each in seen)])
        return TOKEN_PREFIX + hashlib.sha256(state.encode()).hexdigest()[:48]

    def _run_instances(
        self, offer: Offer, ranks: Sequence[int], seen: list[Instance], token: str
    ) -> set[str]:
        own_groups = [group["GroupId"] for group in self._groups]
        parameters = Request(
            spec=self.spec,
            offer=offer,
            ranks=ranks,
            groups=list(dict.fromkeys([*own_groups, *self.spec.security_groups])),
            attempt=self.attempt,
            login=self.login,
            deadline=self._deadline(offer, seen),
            hourly_price=self.prices.of(offer),
        ).parameters()
        answer = retry_not_found(
            lambda: self.attempt.make("ec2:RunInstances", ClientToken=token, **parameters),
            *own_groups,
            self.attempt.resources.group_name,
        )
        return {each["InstanceId"] for each in answer["Instances"]}

    def _deadline(self, offer: Offer, seen: list[Instance]) -> datetime | None:
        own = deadline_for(self.spec.max_lifetime, by_rank(seen).values())
        latest = offer.reservation.nodes_end_at if offer.reservation else None
        return min(filter(None, (own, latest)), default=None)

    def _wait_for_other_launcher(self, known: set[str]) -> None:
        self.report(f"Another `up` of {self.spec.name} may have come first; looking for its nodes")
        for _ in polls(POLLS_TO_APPEAR):
            if any(each.id not in known for each in self.attempt.resources.instances()):
                return
        # A token outlasts the sight of its instances by a day, so these ended or never began.
        self._salt = secrets.token_hex(8)

    def _wait_for_placement_group(self, offer: Offer, seen: list[Instance]) -> None:
        """Instances tie it to their zone: ours until they have ended, or a rival's yet to show."""
        busy = f"The placement group {offer.placement_group} is in use outside {offer.zone}"
        self._waits_for_group += 1
        if self._waits_for_group > POLLS_TO_APPEAR:
            remedy = "End the instances that are in it, or set `placement_group: false`."
            raise RefusedError(f"{busy}.", remedy=remedy)
        self.report(f"{busy}; waiting")
        self.states.wait_until_terminated([each.id for each in seen if not each.is_live])
        pause()

    def _see_through(self, ids: Collection[str], *, watch_s: float) -> None:
        """Wait until they all run, or else end them all."""
        watch_until = time.monotonic() + watch_s
        seen = self.states.wait(ids, lambda each: each.state == RUNNING, unless=_has_ended)
        if watch_s:
            time.sleep(max(watch_until - time.monotonic(), 0))
            seen = self.attempt.resources.instances()
        ours = [each for each in seen if each.id in ids]
        dead = [each for each in ours if not each.is_live]
        if not dead and not any(each.id in ids for each in duplicates(seen)):
            return
        self.states.terminate(ids)
        if causes := [each for each in dead if each.rank not in by_rank(seen)]:
            error = retries.startup_error(causes[0])
            if retries.is_capacity_error(error):
                # Until then they tie the placement group to their zone.
                self.states.wait_until_terminated(ids)
            raise error

    def _prepare_for(self, offer: Offer) -> None:
        vpc = offer.subnet["VpcId"]
        self._groups = self._groups or self._security_groups(vpc)
        if elsewhere := [each["VpcId"] for each in self._groups if each["VpcId"] != vpc]:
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
        security_group.open_among_nodes(self.market.aws, own)
        return groups

    def _create_placement_group(self, name: str) -> None:
        if name in self.attempt.made:
            return
        try:
            self.attempt.make(
                "ec2:CreatePlacementGroup",
                GroupName=name,
                Strategy="cluster",
                TagSpecifications=[self.attempt.tags_for("placement-group")],
            )
        except AwsError as error:
            if error.reason != "InvalidPlacementGroup.Duplicate":
                raise


def _among(offer: Offer, refused: Sequence[tuple[Offer, AwsError]]) -> bool:
    return any(offer == other for other, _ in refused)


def _has_ended(instance: Instance) -> bool:
    return not instance.is_live
