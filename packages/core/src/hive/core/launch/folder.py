"""Locates the folder that each rank keeps on its node, and parses the state recorded there."""

import shlex
from datetime import timedelta

from hive.core import paths
from hive.core.domain.nodes import Node, Target
from hive.core.domain.runs import LOST, NEVER_STARTED, RankResult
from hive.core.errors import InputError
from hive.core.paths import local_user
from hive.core.remote import shell

FORMAT_VERSION = 1
COMMAND_TIMEOUT = timedelta(seconds=30)
PRINT_PHASE = 'hive_find_phase; echo "$hive_phase"'
"""The script whose output `parse_phase` reads."""

_IN_HOME = ".local/state/hive/runs"
_REASONS = {
    "timeout": "It passed its time limit.",
    "peer": "It was ended because another rank failed.",
    "stopped": "It was stopped.",
    "client": "It was ended because its client was gone.",
    "setup": "The setup line failed.",
    "disk": "It was not started, because its folder could not be written. The disk may be full.",
}


def run_folder(target: Target) -> str:
    """Return the path of a rank's folder on its node, which the rank knows as `$HIVE_RUN_DIR`.

    Args:
        target: One of a run's targets.

    Returns:
        A path for that node's `Connection`. A relative one starts at the home folder.

    Raises:
        InputError: The target is not part of a run.
    """
    if target.run is None or target.rank is None:
        raise InputError(f"The target {target.node.name} is not part of a run.")
    is_own_login = target.login in (None, local_user())
    return f"{runs_folder(target.node) if is_own_login else _IN_HOME}/{target.run}/{target.rank}"


def runs_folder(node: Node) -> str:
    """Return the folder on a node that contains the folders of all runs."""
    return str(paths.state_dir() / "runs") if node.local else _IN_HOME


def functions_for(target: Target, folder: str | None = None) -> str:
    """Return a script prelude that defines the functions of folder.sh for this rank."""
    # The id is part of the variable's name, so that a run inside a run carries both markers.
    marker = shlex.quote(f"HIVE_RUN_{target.run}_{target.rank}")
    return (
        f"hive_dir={folder or shell.quote_path(run_folder(target))}\nhive_marker={marker}\n"
        + scripts("folder")
    )


def scripts(*names: str) -> str:
    """Return the concatenated text of these files in `scripts/`."""
    return "".join(shell.script(__package__, f"scripts/{name}.sh") for name in names)


def in_folder(target: Target, name: str) -> str:
    """Return the path of a file in the rank's folder, quoted for the shell."""
    return shell.quote_path(f"{run_folder(target)}/{name}")


def parse_state(target: Target, line: bytes) -> RankResult | None:
    """Parse the result of `hive_find_state`. Return None if the rank is still running."""
    code, *rest = line.decode(errors="replace").split() or ["lost"]
    if code == "running":
        return None
    if not code.isdecimal():
        error = "It left no status: the node rebooted, or its supervisor was killed."
        return RankResult(target=target, exit_code=LOST, error=error)
    if not rest:
        return RankResult(target=target, exit_code=NEVER_STARTED, error="It never started.")
    reason, *survivors = rest
    errors = [_REASONS.get(reason), survivors_message(survivors) if survivors else None]
    return RankResult(
        target=target, exit_code=int(code), error=" ".join(filter(None, errors)) or None
    )


def parse_phase(target: Target, line: bytes) -> RankResult | None:
    """Parse the result of `hive_find_phase`. Return None if the rank is still running."""
    if line.strip() == b"unstarted":
        return RankResult(target=target, exit_code=NEVER_STARTED, error="It never started.")
    return parse_state(target, line.removeprefix(b"ended "))


def survivors_message(pids: list[str]) -> str:
    """Return the error message for processes that outlived SIGKILL."""
    return f"Could not end process {', '.join(pids)}: it is another user's, or stuck in a driver."
