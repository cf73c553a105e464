"""The `ec2` provider."""

import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime

from hive.cluster import cache
from hive.cluster.plan import PENDING, SPOT, Plan, Quote, Status
from hive.cluster.providers.ec2 import discovery, elastic_ip, security_group, tags
from hive.cluster.providers.ec2.attempt import Attempt
from hive.cluster.providers.ec2.aws import Aws
from hive.cluster.providers.ec2.host_keys import trust_own_keys
from hive.cluster.providers.ec2.instance_control import States
from hive.cluster.providers.ec2.instance_types import find_hardware
from hive.cluster.providers.ec2.instances import Instance, by_rank, duplicates
from hive.cluster.providers.ec2.launcher import Launcher
from hive.cluster.providers.ec2.lifetime import Timers, noted_lifetime
from hive.cluster.providers.ec2.login_keys import login_for_new_nodes
from hive.cluster.providers.ec2.nodes import as_nodes
from hive.cluster.providers.ec2.offers import Market
from hive.cluster.providers.ec2.prices import Prices
from hive.cluster.providers.ec2.quotes import Estimate, storage_warnings
from hive.cluster.providers.ec2.resources import Resources
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.providers.ec2.teardown import Teardown
from hive.cluster.providers.interface import Provider
from hive.core import InputError, Node, RefusedError, fold_names

log = logging.getLogger("hive")


class Ec2Provider(Provider[Ec2Spec]):
    spec_model = Ec2Spec
    shutdown = "sudo -n shutdown -h now"
    shutdown_check = "sudo -n true"
    shutdown_warning = "Stopping erases any instance storage (NVMe). Keep results on the root disk."

    def __init__(self, spec: Ec2Spec) -> None:
        super().__init__(spec)
        self._attempt: Attempt | None = None
        self._started = False

    @classmethod
    def discover(cls, region: str | None = None) -> list[Ec2Spec]:
        return discovery.discover(region)

    def nodes(self) -> list[Node]:
        holders = self._holders()
        return as_nodes(self._aws, self.spec, holders)

    def status(self) -> Status:
        live = (each for each in self._resources.instances() if each.is_live)
        instances = [each for each in live if not each.is_copy]
        group = security_group.own_group(self._resources.security_groups())
        tags.refuse_newer(filter(None, [group]))
        first = tags.of(group or (instances[0].fields if instances else {}))
        owner = first.get(tags.OWNER)
        return Status(
            owner=owner,
            mine=owner in (None, self._me),
            created_at=min((each.created_at for each in instances), default=None),
            cost=self._cost_of(instances),
        )

    def check(self) -> None:
        for instance in self._holders().values():
            if instance.type not in self.spec.instance_type:
                raise InputError(
                    f"{self.spec.name} is up on {instance.type}, which the spec does not list.",
                    remedy=f"List it too, or run `hive cluster down {self.spec.name}`.",
                )

    def quote(self, plan: Plan) -> Quote:
        holders = self._holders()
        estimate = Estimate(
            spec=self.spec, plan=plan, holders=holders, market=self._market, prices=self._prices
        )
        return estimate.quote(self._ssh_from(holders) if plan.launch else None)

    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        self._ssh_from(
            self._holders()
        )  # It may fail, and should do so before anything is paid for.
        attempt = self._begin(undo)
        Launcher(
            spec=self.spec,
            attempt=attempt,
            market=self._market,
            prices=self._prices,
            login=login_for_new_nodes(),
            states=self._states,
            report=self._tell,
        ).fill(ranks)
        return [node for node in self.nodes() if node.id in attempt.made]

    def start(self, nodes: Sequence[Node], undo: ExitStack) -> None:
        ids = {node.id for node in nodes}
        self._access.let_this_machine_in()
        undo.callback(self._states.stop, ids)
        self._started = True
        self._states.start(ids, self.spec.timeout)

    def settle(self, undo: ExitStack) -> None:
        holders = self._only_holders()
        if holders:
            self._access.apply(next(iter(holders.values())))
        if (head := holders.get(0)) and head.reach == tags.THROUGH_HEAD:
            elastic_ip.attach(self._begin(undo), head)
            self._states.wait([head.id], lambda each: bool(each.public_address))
        else:
            elastic_ip.release_unused(self._aws, self._resources.addresses())
        for rank, instance in holders.items():
            if instance.tags.get("Name") == self.spec.name:
                self._states.tag([instance.id], {"Name": f"{self.spec.name}-{rank}"})
        self._timers.note_lifetime(holders.values(), self.spec.max_lifetime)
        self._attempt = None

    def replace_host_keys(self, nodes: Sequence[Node]) -> list[Node]:
        return trust_own_keys(nodes, self._holders().values(), self._states)

    def prepare(self, nodes: Sequence[Node]) -> None:
        started, self._started = self._started, False
        lifetime = noted_lifetime(self._holders().values(), otherwise=self.spec.max_lifetime)
        self._timers.confirm(nodes, lifetime, renew=started)
        super().prepare(nodes)

    def extend(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        self._access.let_this_machine_in()
        self._timers.move(nodes, deadline)

    def check_stop(self, nodes: Sequence[Node]) -> list[str]:
        if spot := fold_names(node.name for node in nodes if SPOT in node.labels):
            raise RefusedError(
                f"{spot}: a spot instance cannot be stopped.",
                remedy=f"Fetch your files, and run `hive cluster down {self.spec.name}`.",
            )
        types = sorted({each.type for each in self._holders().values()})
        return storage_warnings(find_hardware(self._aws, types)) if types else []

    def stop(self, nodes: Sequence[Node]) -> None:
        self._only_holders()
        self._states.stop({node.id for node in nodes})

    def remove(self, nodes: Sequence[Node]) -> None:
        self._states.terminate({node.id for node in nodes})

    def destroy(self) -> None:
        entry = cache.read(self.spec.name)
        killed_early = entry is not None and not entry.nodes
        Teardown(self._resources, self._tell, patient=killed_early).run()

    @functools.cached_property
    def _aws(self) -> Aws:
        """Also completes the spec, so that later commands look in the same place."""
        aws = Aws(self.spec.profile, self.spec.region)
        if not aws.region:
            raise InputError(
                "No AWS region is set.", remedy="Set `region` in the spec, or run `aws configure`."
            )
        if self.spec.account not in (None, aws.identity.account):
            raise RefusedError(
                f"{self.spec.name} is in the AWS account {self.spec.account}, "
                f"and you are signed in to {aws.identity.account}.",
                remedy="Set AWS_PROFILE, or `profile` in the spec.",
            )
        place = {"profile": aws.profile, "account": aws.identity.account, "region": aws.region}
        self.spec = self.spec.model_copy(update=place)
        return aws

    @functools.cached_property
    def _resources(self) -> Resources:
        return Resources(self._aws, self.spec.name, self.spec.ec2_cluster)

    @functools.cached_property
    def _states(self) -> States:
        return States(self._resources, self._tell)

    @functools.cached_property
    def _market(self) -> Market:
        return Market(self._aws, self.spec, self._resources.group_name)

    @functools.cached_property
    def _prices(self) -> Prices:
        return Prices(self._aws)

    @functools.cached_property
    def _access(self) -> security_group.SshAccess:
        return security_group.SshAccess(self._resources, self.spec)

    @property
    def _timers(self) -> Timers:
        return Timers(self._states)

    @property
    def _me(self) -> str:
        return tags.owner_name(self._aws.identity.arn)

    def _tell(self, text: str) -> None:
        self.report(text)

    def _holders(self) -> dict[int, Instance]:
        return by_rank(self._resources.instances())

    def _only_holders(self) -> dict[int, Instance]:
        """The holder of each rank once none is pending, after ending any second one."""
        seen = self._resources.instances()
        if copies := [each.id for each in seen if each.is_live and each.is_copy]:
            log.warning(
                "%s: tagged as a node of %s, but not one.", ", ".join(copies), self.spec.name
            )
        if surplus := [each.id for each in duplicates(seen) if each.is_from_up]:
            log.warning("Ending %s, which another `up` launched twice over.", ", ".join(surplus))
            self._states.terminate(surplus)
        if pending := [each.id for each in by_rank(seen).values() if each.state == PENDING]:
            seen = self._states.wait(pending, lambda each: each.state != PENDING)
        return by_rank(seen)

    def _begin(self, undo: ExitStack) -> Attempt:
        if not self._attempt:
            owner = self.status().owner or self._me
            made = self._attempt = Attempt(self._resources, owner=owner, extra_tags=self.spec.tags)
            undo.push(lambda _, cause, __: made.roll_back(self._tell, cause))
            undo.callback(setattr, self, "_attempt", None)
        return self._attempt

    def _ssh_from(self, holders: Mapping[int, Instance]) -> Sequence[str]:
        if sibling := next(iter(holders.values()), None):
            return self._access.networks(reach=sibling.reach, vpc=sibling.fields["VpcId"])
        offer = self._market.offers(None)[0]
        return self._access.networks(reach=offer.reach, vpc=offer.subnet["VpcId"])

    def _cost_of(self, instances: Sequence[Instance]) -> float | None:
        cost = 0.0
        for instance in instances:
            price = instance.hourly_price
            if price is None and (price := self._prices.on_demand(instance.type)) is None:
                return None
            cost += price * instance.hours_run
        return round(cost, 2) if instances else None
