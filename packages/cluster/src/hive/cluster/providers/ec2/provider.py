"""The `ec2` provider, which ties the modules of this package together."""

import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime

from hive.cluster import cache
from hive.cluster.plan import PENDING, SPOT, Plan, Quote, Status
from hive.cluster.providers.ec2 import discovery, elastic_ip, security_group, tags
from hive.cluster.providers.ec2.attempt import LaunchAttempt
from hive.cluster.providers.ec2.aws import Aws
from hive.cluster.providers.ec2.host_keys import trust_own_keys
from hive.cluster.providers.ec2.instance_control import InstanceControl
from hive.cluster.providers.ec2.instance_types import find_hardware
from hive.cluster.providers.ec2.instances import Instance, by_rank, duplicates
from hive.cluster.providers.ec2.launcher import Launcher
from hive.cluster.providers.ec2.lifetime import LifetimeTimers, tagged_lifetime
from hive.cluster.providers.ec2.login_keys import login_for_new_nodes
from hive.cluster.providers.ec2.nodes import as_nodes
from hive.cluster.providers.ec2.offers import OfferCatalog
from hive.cluster.providers.ec2.prices import Prices
from hive.cluster.providers.ec2.quotes import QuoteBuilder, storage_warnings
from hive.cluster.providers.ec2.resources import ClusterResources
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.cluster.providers.ec2.teardown import Teardown
from hive.cluster.providers.interface import Provider
from hive.core import InputError, Node, RefusedError, fold_names

log = logging.getLogger("hive")


class Ec2Provider(Provider[Ec2Spec]):
    """Manages one cluster of EC2 instances."""

    spec_model = Ec2Spec
    shutdown = "sudo -n shutdown -h now"
    shutdown_check = "sudo -n true"
    shutdown_warning = "Stopping erases any instance storage (NVMe). Keep results on the root disk."

    def __init__(self, spec: Ec2Spec) -> None:
        super().__init__(spec)
        self._attempt: LaunchAttempt | None = None
        self._started = False

    @classmethod
    def discover(cls, region: str | None = None) -> list[Ec2Spec]:
        """Return a spec for each cluster whose tags are found in the region."""
        return discovery.discover(region)

    def nodes(self) -> list[Node]:
        """Return a node for each rank that has a live instance."""
        ranked = self._instances_by_rank()
        return as_nodes(self._aws, self.spec, ranked)

    def status(self) -> Status:
        """Return the owner from the tags, and the cost from the instances' running time."""
        live = (instance for instance in self._resources.instances() if instance.is_live)
        instances = [instance for instance in live if not instance.is_copy]
        group = security_group.own_group(self._resources.security_groups())
        tags.check_version(filter(None, [group]))
        owner_tags = tags.of(group or (instances[0].fields if instances else {}))
        owner = owner_tags.get(tags.OWNER)
        return Status(
            owner=owner,
            mine=owner in (None, self._current_owner),
            created_at=min((instance.created_at for instance in instances), default=None),
            cost=self._cost_of(instances),
        )

    def check(self) -> None:
        """Check that the spec lists the type of every existing instance."""
        for instance in self._instances_by_rank().values():
            if instance.type not in self.spec.instance_type:
                raise InputError(
                    f"{self.spec.name} is up on {instance.type}, which the spec does not list.",
                    remedy=f"List it too, or run `hive cluster down {self.spec.name}`.",
                )

    def quote(self, plan: Plan) -> Quote:
        """Return the price of the plan, with what it would launch."""
        ranked = self._instances_by_rank()
        builder = QuoteBuilder(
            spec=self.spec, plan=plan, ranked=ranked, catalog=self._catalog, prices=self._prices
        )
        return builder.quote(self._ssh_from(ranked) if plan.launch else None)

    def launch(self, ranks: Sequence[int], undo: ExitStack) -> list[Node]:
        """Launch an instance for each rank, with the groups and the address that they need."""
        # Finding the allowed addresses may fail, and should do so before anything is paid for.
        self._ssh_from(self._instances_by_rank())
        attempt = self._current_attempt(undo)
        Launcher(
            spec=self.spec,
            attempt=attempt,
            catalog=self._catalog,
            prices=self._prices,
            login=login_for_new_nodes(),
            control=self._control,
            report=self._report,
        ).fill(ranks)
        return [node for node in self.nodes() if node.id in attempt.created_ids]

    def start(self, nodes: Sequence[Node], undo: ExitStack) -> None:
        """Allow SSH from this machine's current address, and start the instances."""
        ids = {node.id for node in nodes}
        self._access.allow_this_machine()
        undo.callback(self._control.stop, ids)
        self._started = True
        self._control.start(ids, self.spec.timeout)

    def settle(self, undo: ExitStack) -> None:
        """Remove duplicate instances, and update the SSH rules, the Elastic IP and the tags."""
        ranked = self._reconcile_instances()
        if ranked:
            self._access.apply(next(iter(ranked.values())))
        if (head := ranked.get(0)) and head.reach == tags.THROUGH_HEAD:
            elastic_ip.attach(self._current_attempt(undo), head)
            self._control.wait([head.id], lambda current: bool(current.public_address))
        else:
            elastic_ip.release_unused(self._aws, self._resources.addresses())
        for rank, instance in ranked.items():
            if instance.tags.get("Name") == self.spec.name:
                self._control.tag([instance.id], {"Name": f"{self.spec.name}-{rank}"})
        self._timers.tag_lifetime(ranked.values(), self.spec.max_lifetime)
        self._attempt = None

    def replace_host_keys(self, nodes: Sequence[Node]) -> list[Node]:
        """Switch each node from the host key in its user data to one that it generated itself."""
        return trust_own_keys(nodes, self._instances_by_rank().values(), self._control)

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Confirm or renew each node's timer, and let the nodes log in to each other."""
        started, self._started = self._started, False
        lifetime = tagged_lifetime(
            self._instances_by_rank().values(), otherwise=self.spec.max_lifetime
        )
        self._timers.confirm(nodes, lifetime, renew=started)
        super().prepare(nodes)

    def extend(self, nodes: Sequence[Node], deadline: datetime | None) -> None:
        """Move the nodes' timers and their tags to the new deadline."""
        self._access.allow_this_machine()
        self._timers.move(nodes, deadline)

    def check_stop(self, nodes: Sequence[Node]) -> list[str]:
        """Refuse spot instances, and warn about instance storage."""
        if spot := fold_names(node.name for node in nodes if SPOT in node.labels):
            raise RefusedError(
                f"{spot}: a spot instance cannot be stopped.",
                remedy=f"Fetch your files, and run `hive cluster down {self.spec.name}`.",
            )
        types = sorted({instance.type for instance in self._instances_by_rank().values()})
        return storage_warnings(find_hardware(self._aws, types)) if types else []

    def stop(self, nodes: Sequence[Node]) -> None:
        """Stop the instances, after terminating any duplicates."""
        self._reconcile_instances()
        self._control.stop({node.id for node in nodes})

    def remove(self, nodes: Sequence[Node]) -> None:
        """Terminate the instances."""
        self._control.terminate({node.id for node in nodes})

    def destroy(self) -> None:
        """Remove every resource of the cluster."""
        entry = cache.read(self.spec.name)
        killed_early = entry is not None and not entry.nodes
        Teardown(self._resources, self._report, expect_more=killed_early).run()

    @functools.cached_property
    def _aws(self) -> Aws:
        """The client. Creating it completes the spec, so later commands look in the same place."""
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
    def _resources(self) -> ClusterResources:
        return ClusterResources(self._aws, self.spec.name, self.spec.ec2_cluster)

    @functools.cached_property
    def _control(self) -> InstanceControl:
        return InstanceControl(self._resources, self._report)

    @functools.cached_property
    def _catalog(self) -> OfferCatalog:
        return OfferCatalog(self._aws, self.spec, self._resources.group_name)

    @functools.cached_property
    def _prices(self) -> Prices:
        return Prices(self._aws)

    @functools.cached_property
    def _access(self) -> security_group.SshAccess:
        return security_group.SshAccess(self._resources, self.spec)

    @property
    def _timers(self) -> LifetimeTimers:
        return LifetimeTimers(self._control)

    @property
    def _current_owner(self) -> str:
        return tags.owner_name(self._aws.identity.arn)

    def _report(self, text: str) -> None:
        self.report(text)

    def _instances_by_rank(self) -> dict[int, Instance]:
        return by_rank(self._resources.instances())

    def _reconcile_instances(self) -> dict[int, Instance]:
        """Terminate duplicates, wait for pending instances, and return the instances by rank."""
        instances = self._resources.instances()
        if copies := [
            instance.id for instance in instances if instance.is_live and instance.is_copy
        ]:
            log.warning(
                "%s: tagged as a node of %s, but not one.", ", ".join(copies), self.spec.name
            )
        if surplus := [instance.id for instance in duplicates(instances) if instance.is_from_up]:
            log.warning(
                "Ending %s, which another `up` launched for a rank that was already filled.",
                ", ".join(surplus),
            )
            self._control.terminate(surplus)
        if pending := [
            instance.id for instance in by_rank(instances).values() if instance.state == PENDING
        ]:
            instances = self._control.wait(pending, lambda instance: instance.state != PENDING)
        return by_rank(instances)

    def _current_attempt(self, undo: ExitStack) -> LaunchAttempt:
        if not self._attempt:
            owner = self.status().owner or self._current_owner
            attempt = self._attempt = LaunchAttempt(
                self._resources, owner=owner, extra_tags=self.spec.tags
            )
            undo.push(lambda _, cause, __: attempt.roll_back(self._report, cause))
            undo.callback(setattr, self, "_attempt", None)
        return self._attempt

    def _ssh_from(self, ranked: Mapping[int, Instance]) -> Sequence[str]:
        if sibling := next(iter(ranked.values()), None):
            return self._access.networks(reach=sibling.reach, vpc=sibling.fields["VpcId"])
        offer = self._catalog.offers(None)[0]
        return self._access.networks(reach=offer.reach, vpc=offer.subnet["VpcId"])

    def _cost_of(self, instances: Sequence[Instance]) -> float | None:
        cost = 0.0
        for instance in instances:
            price = instance.hourly_price
            if price is None and (price := self._prices.on_demand(instance.type)) is None:
                return None
            cost += price * instance.hours_run
        return round(cost, 2) if instances else None
