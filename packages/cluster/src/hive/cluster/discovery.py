"""The specs of the clusters that exist: from the cache, and from their providers."""

import logging
from collections.abc import Iterator

from hive.cluster import cache
from hive.cluster.cache import is_about
from hive.cluster.providers.interface import ALL_REGIONS
from hive.cluster.providers.registry import installed
from hive.cluster.spec import NAME, Spec
from hive.cluster.spec_parser import parse_spec
from hive.core import HiveError, InputError, did_you_mean

log = logging.getLogger("hive")


def known_specs(*, provider: str | None = None, region: str | None = None) -> list[Spec]:
    entries = cache.read_all(warn=False)
    found = installed().discover(provider=provider, region=region)
    new = [spec for spec in found if not any(is_about(entry, spec) for entry in entries)]
    specs = [spec for spec in [*_specs_of(entries), *new] if _fits(spec, provider, region)]
    return sorted(specs, key=lambda spec: spec.name)


def spec_named(name: str, *, provider: str | None, region: str | None) -> Spec:
    entry = cache.read(name) if NAME.fullmatch(name) else None
    if entry and _fits(spec := _spec_of(entry), provider, region):
        return spec
    specs = known_specs(provider=provider, region=region)
    if named := next((spec for spec in specs if spec.name == name), None):
        return named
    remedy = did_you_mean(name, (spec.name for spec in specs))
    raise InputError(
        f"There is no cluster named '{name}'.",
        remedy=remedy or "`hive cluster ls --all-regions` lists them.",
    )


def _fits(spec: Spec, provider: str | None, region: str | None) -> bool:
    regions = (None, ALL_REGIONS, getattr(spec, "region", None))
    return provider in (None, spec.provider) and region in regions


def _specs_of(entries: list[cache.Entry]) -> Iterator[Spec]:
    for entry in entries:
        try:
            yield _spec_of(entry)
        except HiveError as error:
            log.warning("%s", error)


def _spec_of(entry: cache.Entry) -> Spec:
    return parse_spec(entry.spec, source=f"The cluster {entry.name}")
