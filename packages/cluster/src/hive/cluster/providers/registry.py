"""The registry of installed providers. A broken one is reported, and affects no other."""

import functools
import logging
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import pluggy

from hive.cluster.hooks import GROUP, Hooks
from hive.cluster.providers import ec2, local
from hive.cluster.providers.interface import Provider
from hive.cluster.spec import Spec
from hive.core import HiveError, InputError, did_you_mean

log = logging.getLogger("hive")


class ProviderRegistry:
    """The built-in providers and those of plugins, by name."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self._references: dict[str, str] = {}
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(Hooks)
        manager.register(local, "local")
        manager.register(ec2, "ec2")
        for entry in metadata.entry_points(group=GROUP):
            with self._isolated(f"The plugin '{entry.name}'"):
                manager.register(entry.load(), entry.name)
        for implementation in manager.hook.hive_cluster_providers.get_hookimpls():
            with self._isolated(f"The plugin '{implementation.plugin_name}'"):
                self._add(implementation.function())

    def _add(self, kinds: Any) -> None:
        for kind in kinds:
            if self._references.setdefault(kind.name, kind.provider) != kind.provider:
                raise HiveError(f"Another plugin has the provider '{kind.name}'.")

    def load(self, name: str, *, source: str | Path) -> type[Provider[Any]]:
        """Import and return a provider's class. `source` names the spec in error messages."""
        if name not in self._references:
            raise InputError(
                f"{source}: there is no provider '{name}'.",
                remedy=did_you_mean(name, self._references)
                or f"The installed ones are: {', '.join(self._references)}.",
            )
        try:
            provider: type[Provider[Any]] = pkgutil.resolve_name(self._references[name])
        except (Exception, SystemExit) as error:
            raise HiveError(
                f"The provider '{name}' cannot be loaded: {error}", remedy="Reinstall its plugin."
            ) from error
        return provider

    def discover(self, *, provider: str | None, region: str | None) -> list[Spec]:
        """Return the specs that one provider or all providers find, and skip any that fails."""
        specs: list[Spec] = []
        for name in [provider] if provider else self._references:
            with self._isolated(f"The provider '{name}'"):
                specs += self.load(name, source=name).discover(region)
        return specs

    @contextmanager
    def _isolated(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            failure = f"{subject} failed: {error}"
            if failure not in self.failures:
                log.warning("%s", failure, exc_info=True)
                self.failures.append(failure)


@functools.cache
def installed() -> ProviderRegistry:
    """Return this process's registry, which is built on first use."""
    return ProviderRegistry()
