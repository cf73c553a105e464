"""The plugin hooks, and the values that are passed through them.

Every `hive` command imports this module and each plugin's, so both must stay light. A plugin names
heavy code as "module:attribute", or imports it inside the hook.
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
"""The decorator that marks a plugin's function as the implementation of a hook."""

_hookspec = pluggy.HookspecMarker("hive")


class Command(NamedTuple):
    """A subcommand, `hive NAME`, that a plugin provides.

    Attributes:
        name: The word that follows `hive`.
        summary: The line that `hive --help` shows.
        app: The command's `typer.Typer`, as "module:attribute".
    """

    name: str
    summary: str
    app: str


class ConfigSection(NamedTuple):
    """A section of the config file, `[NAME]`, that a plugin reads.

    Attributes:
        name: The section's name.
        model: The `Settings` subclass that validates it, as "module:attribute".
    """

    name: str
    model: str


class SelectorKind(NamedTuple):
    """A kind of selector, `NAME:ARGUMENT`, that a plugin resolves.

    Attributes:
        name: The word before the colon.
        resolver: A function `(argument, inventory) -> list[Target]`, as "module:attribute".
    """

    name: str
    resolver: str


class Check(NamedTuple):
    """A check that a plugin adds to `hive doctor`.

    Attributes:
        name: The name that is shown beside its diagnoses.
        run: Performs the check. A `HiveError` from it counts as a failed diagnosis.
    """

    name: str
    run: Callable[[], Iterable[Diagnosis]]


@dataclass(frozen=True)
class Diagnosis:
    """One result of a `hive doctor` check.

    Attributes:
        status: How the check went. `failed` makes the command exit with status 1.
        message: What the check found.
        remedy: What the user can do about it.
    """

    status: Literal["ok", "warning", "failed"]
    message: str
    _: KW_ONLY
    remedy: str | None = None


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A reason not to stop or remove a node: someone holds it, or has unfetched results on it.

    Attributes:
        node: The node's name.
        holder: The user who has the claim.
        what: The booking or job behind the claim, as a selector such as `booking:12`.
        until: When the claim ends, if that is known.
        kind: `hold` if the node is held now or later. `results` if the work has ended, and only its
            files are left on the node.
        remedy: How the holder can save those files.
    """

    node: str
    holder: str
    what: str
    until: datetime | None = None
    kind: Literal["hold", "results"] = "hold"
    remedy: str | None = None


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The files and environment variables that a plugin adds to every rank of a run.

    All paths are relative to the run's folder, `$HIVE_RUN_DIR`.

    Attributes:
        files: The contents of each file to create, by its path.
        env: Variables to set. The program's own variables override them.
        prepend: For each search-path variable, a folder to put first after `setup` has run, such as
            `{"PYTHONPATH": "hook"}`.

    Raises:
        ValueError: A path leaves the run's folder, or a name or value has the wrong form.
    """

    files: Mapping[str, bytes] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    prepend: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Checked here, inside the plugin's hook, so that a mistake fails that plugin and no run.
        for path, data in self.files.items():
            if not isinstance(data, bytes) or {"", ".."} & set(path.split("/")):
                raise ValueError(f"{path!r} should be a relative path, with bytes as its content")
        for name, value in (*self.env.items(), *self.prepend.items()):
            if not (name.isascii() and name.isidentifier() and isinstance(value, str)):
                raise ValueError(f"{name!r} should be a variable's name, with text as its value")


class Hooks(Protocol):
    """The hook specifications. A plugin implements any of them, with the arguments it needs."""

    @_hookspec
    def hive_commands(self) -> Iterable[Command]:
        """Return the plugin's subcommands. Each is imported only when it is run."""

    @_hookspec
    def hive_settings(self) -> Iterable[ConfigSection]:
        """Return the plugin's config sections, so that `hive config` can check and edit them."""

    @_hookspec
    def hive_nodes(self) -> Iterable[Node]:
        """Return nodes for the inventory. Use a local cache, as every command waits for this."""

    @_hookspec
    def hive_selectors(self) -> Iterable[SelectorKind]:
        """Return the plugin's kinds of selector. Each is imported only when it is used."""

    @_hookspec
    def hive_claims(self, nodes: Sequence[Node]) -> Iterable[Claim]:
        """Return the claims on nodes that are about to be stopped or removed."""

    @_hookspec
    def hive_nodes_changed(self, added: Sequence[Node], removed: Sequence[Node]) -> None:
        """React to nodes that were added or removed on purpose.

        A node that is merely missing from a cache is never reported as removed. A node is reported
        as added again whenever it may have changed, such as when it is started or extended.
        """

    @_hookspec
    def hive_prepare_launch(self, run_id: str, program: Program) -> Preparation | None:
        """Return files and variables for every rank of a run that is about to start."""

    @_hookspec
    def hive_run_changed(self, run: RunRecord, ended: bool) -> None:
        """React to a run on targets with a `claim`, before it starts and once it has ended."""

    @_hookspec
    def hive_checks(self) -> Iterable[Check]:
        """Return the plugin's checks for `hive doctor`."""
