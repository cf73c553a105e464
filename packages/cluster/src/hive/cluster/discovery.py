"""Finds the specs of existing clusters, in the cache and at their providers."""

import logging
from collections.abc import Iterator

from hive.cluster import cache
from hive.cluster.cache import matches_spec
from hive.cluster.providers.interface import ALL_REGIONS
from hive.cluster.providers.registry import installed
from hive.cluster.spec import NAME, Spec
from hive.cluster.spec_parser import parse_spec
from hive.core import HiveError, InputError, did_you_mean

log = logging.getLogger("hive")


def known_specs(*, provider: str | None = None, region: str | None = None) -> list[Spec]:
    """Return the specs of all cached and discovered clusters, sorted by name."""
    entries = cache.read_all(warn=False)
    discovered = installed().discover(provider=provider, region=region)
    new = [spec for spec in discovered if not any(matches_spec(entry, spec) for entry in entries)]
    specs = [
        spec for spec in [*_specs_of(entries), *new] if _matches_filters(spec, provider, region)
    ]
    return sorted(specs, key=lambda spec: spec.name)


def spec_named(name: str, *, provider: str | None, region: str | None) -> Spec:
    """Return the spec of the cluster `name`, asking the providers only if it is not cached."""
    entry = cache.read(name) if NAME.fullmatch(name) else None
    if entry and _matches_filters(spec := _spec_of(entry), provider, region):
        return spec
    specs = known_specs(provider=provider, region=region)
    if named := next((spec for spec in specs if spec.name == name), None):
        return named
    remedy = did_you_mean(name, (spec.name for spec in specs))
    raise InputError(
        f"There is no cluster named '{name}'.",
        remedy=remedy or "`hive cluster ls --all-regions` lists them.",
    )


def _matches_filters(spec: Spec, provider: str | None, region: str | None) -> bool:
    regions = (None, ALL_REGIONS, getattr(spec, "region", None))
    return provider in (None, spec.provider) and region in regions


def _specs_of(entries: list[cache.CacheEntry]) -> Iterator[Spec]:
    for entry in entries:
        try:
            yield _spec_of(entry)
        except HiveError as error:
            log.warning("%s", error)


def _spec_of(entry: cache.CacheEntry) -> Spec:
    return parse_spec(entry.spec, source=f"The cluster {entry.name}")
