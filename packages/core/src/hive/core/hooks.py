"""The hooks through which packages meet, and the values that cross them.

Every `hive` command imports this module and each plugin's, so both must stay light. A plugin
names heavy code as "module:attribute", or imports it inside the hook.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import pluggy

if TYPE_CHECKING:
    from datetime import datetime

    from hive.core.domain.nodes import Node
    from hive.core.domain.runs import Program, RunRecord

hookimpl = pluggy.HookimplMarker("hive")
_hookspec = pluggy.HookspecMarker("hive")


class Command(NamedTuple):
    """`hive NAME`. `app` names a `typer.Typer` as "module:attribute"."""

    name: str
    summary: str
    app: str


class ConfigSection(NamedTuple):
    """`[NAME]` in the config. `model` names a subclass of `Settings` as "module:attribute"."""

    name: str
    model: str


class SelectorKind(NamedTuple):
    """`NAME:ARGUMENT`. `resolver` names a function `(argument, inventory) -> list[Target]`."""

    name: str
    resolver: str


class Check(NamedTuple):
    """A part of `hive doctor`. A `HiveError` from `run` counts as a failed diagnosis."""

    name: str
    run: Callable[[], Iterable[Diagnosis]]


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["ok", "warning", "failed"]
    message: str
    _: KW_ONLY
    remedy: str | None = None


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Someone holds a node, now or later, or has results on it that were never fetched."""

    node: str
    """The node's name."""
    holder: str
    what: str
    """As a selector, such as `booking:12`."""
    until: datetime | None = None
    kind: Literal["hold", "results"] = "hold"
    """The kind `results` means that `what` has ended, and only its files are left on the node."""
    remedy: str | None = None
    """How the holder can save those files."""


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What a plugin adds to a run. Paths are relative to the run's folder, `$HIVE_RUN_DIR`."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    """The program's own variables win over these."""
    prepend: Mapping[str, str] = field(default_factory=dict)
    """A folder to put first in each named search path, after `setup`: `{"PYTHONPATH": "hook"}`."""

    def __post_init__(self) -> None:
        # Checked here, inside the plugin's hook, so that a mistake fails that plugin and no run.
        for path, data in self.files.items():
            if not isinstance(data, bytes) or {"", ".."} & set(path.split("/")):
                raise ValueError(f"{path!r} should be a relative path, with bytes as its content")
        for name, value in (*self.env.items(), *self.prepend.items()):
            if not (name.isascii() and name.isidentifier() and isinstance(value, str)):
                raise ValueError(f"{name!r} should be a variable's name, with text as its value")


class Hooks(Protocol):
    """A plugin implements any of these, and takes only the arguments that it needs."""

    @_hookspec
    def hive_commands(self) -> Iterable[Command]:
        """Subcommands, each imported only when it is run."""

    @_hookspec
    def hive_settings(self) -> Iterable[ConfigSection]:
        """Sections of the config, so that `hive config` can check and edit them."""

    @_hookspec
    def hive_nodes(self) -> Iterable[Node]:
        """Nodes for the inventory, from a local cache: every command waits for this."""

    @_hookspec
    def hive_selectors(self) -> Iterable[SelectorKind]:
        """Kinds of selector, each imported only when it is used."""

    @_hookspec
    def hive_claims(self, nodes: Sequence[Node]) -> Iterable[Claim]:
        """Who holds these nodes, which are about to be stopped or removed, or has results there."""

    @_hookspec
    def hive_nodes_changed(self, added: Sequence[Node], removed: Sequence[Node]) -> None:
        """Nodes were added or removed on purpose. Mere absence from a cache is never told.

        A node is added again whenever it may have changed, as when it is started or extended.
        """

    @_hookspec
    def hive_prepare_launch(self, run_id: str, program: Program) -> Preparation | None:
        """Files and environment for every rank of a run that is about to start."""

    @_hookspec
    def hive_run_changed(self, run: RunRecord, ended: bool) -> None:
        """A run on targets with a `claim` is about to start, or its client has seen it end."""

    @_hookspec
    def hive_checks(self) -> Iterable[Check]:
        """Checks for `hive doctor`."""
