"""Loads plugins and calls their hooks in isolation, so that a broken one affects no other."""

from __future__ import annotations

import functools
import importlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy

from hive.core.errors import HiveError
from hive.core.hooks import Claim, Hooks

if TYPE_CHECKING:
    from hive.core.domain.nodes import Node
    from hive.core.domain.runs import RunRecord

T = TypeVar("T")

# Like every other plugin, core's own is found by name, because it builds on this module.
_BUILT_IN = "hive.core.plugin"

CLAIMS_TIMEOUT_S = 10.0
FIRST_PARTY = {
    "cluster": "hivectl-cluster",
    "reserve": "hivectl-reserve",
    "ml": "hivectl-gpu-ml",
    "profile": "hivectl-profiler",
}
"""The distribution behind each of hive's own commands and config sections."""

log = logging.getLogger("hive")


class Plugins:
    """The installed plugins. `failures` has an error message for each one that has failed."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self.distributions: dict[str, metadata.Distribution] = {}
        self._manager = pluggy.PluginManager("hive")
        self._manager.add_hookspecs(Hooks)
        self._manager.register(importlib.import_module(_BUILT_IN), "core")
        for entry in sorted(metadata.entry_points(group="hive"), key=lambda entry: entry.name):
            if entry.dist:
                self.distributions[entry.name] = entry.dist
            with self._isolated(entry.name, "loading"):
                self._register(entry.name, entry.load())

    def _register(self, name: str, plugin: object) -> None:
        if self._manager.has_plugin(name):
            raise HiveError("Another plugin has the same name.")
        try:
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except Exception:
            self._manager.unregister(name=name)
            raise

    def collect(
        self,
        hook: str,
        kind: type[T],
        *,
        timeout: float | None = None,
        on_failure: Callable[[str], object] | None = None,
        **arguments: object,
    ) -> list[tuple[str, T]]:
        """Call a hook in every plugin, and return each item with the name of its plugin.

        A plugin that fails is logged and skipped, and `on_failure` is called with its name.
        """
        items: list[tuple[str, T]] = []
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            name = implementation.plugin_name
            with self._isolated(name, hook, on_failure):
                values = [arguments[argument] for argument in implementation.argnames]
                call = functools.partial(_call_hook, kind, implementation.function, *values)
                items += [
                    (name, item)
                    for item in (_call_with_timeout(timeout, call) if timeout else call())
                ]
        return items

    @contextmanager
    def _isolated(
        self, name: str, during: str, on_failure: Callable[[str], object] | None = None
    ) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            failure = f"The plugin '{name}' failed in {during}: {describe(error)}"
            if self.failures.get(name) != failure:
                log.warning("%s", failure, exc_info=True)
            self.failures[name] = failure
            if on_failure:
                on_failure(name)


@functools.cache
def installed() -> Plugins:
    """Return the installed plugins, loading them on first use."""
    return Plugins()


def load(plugin: str, reference: str) -> Any:
    """Import what a plugin named as "module:attribute"."""
    module, _, attribute = reference.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise HiveError(
            f"The plugin '{plugin}' failed in loading {reference}: {describe(error)}",
            remedy="Reinstall or remove it.",
        ) from error


def claims_on(
    nodes: Sequence[Node], *, on_failure: Callable[[str], object] | None = None
) -> list[Claim]:
    """Ask the plugins who holds these nodes, or has unfetched results on them.

    Args:
        nodes: The nodes that are about to be stopped or removed.
        on_failure: Called with the name of each plugin that fails or does not answer in time. Such
            a plugin is logged and skipped.

    Returns:
        The claims from all plugins that answered.
    """
    claims = installed().collect(
        "hive_claims", Claim, timeout=CLAIMS_TIMEOUT_S, on_failure=on_failure, nodes=nodes
    )
    return [claim for _, claim in claims]


def announce_nodes(*, added: Sequence[Node] = (), removed: Sequence[Node] = ()) -> None:
    """Tell every plugin that nodes were added or removed on purpose.

    Args:
        added: The nodes that are new, or may have changed.
        removed: The nodes that are gone for good.
    """
    if added or removed:
        installed().collect("hive_nodes_changed", object, added=added, removed=removed)


def announce_run(run: RunRecord, *, ended: bool) -> None:
    """Tell every plugin that a run on claimed targets is about to start, or has ended."""
    installed().collect("hive_run_changed", object, run=run, ended=ended)


def describe(error: BaseException) -> str:
    """Format an exception for a message, with its type unless it is a `HiveError`."""
    return str(error) if isinstance(error, HiveError) else f"{type(error).__name__}: {error}"


def _call_hook(kind: type[T], function: Callable[..., Any], *arguments: object) -> list[T]:
    result = function(*arguments)
    if result is None:
        return []
    items = [result] if isinstance(result, kind) else list(result)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"it gave {item!r}, which is not a {kind.__name__}")
    return items


def _call_with_timeout(timeout: float, call: Callable[[], T]) -> T:
    from hive.core.event_loop import in_daemon_thread

    try:
        return in_daemon_thread(call).result(timeout)
    except TimeoutError:
        raise HiveError(f"It gave no answer within {timeout:g} s.") from None
