"""The `ec3` command, which parses its arguments with argparse, as ec2-cluster's did."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from hive.cluster import compat
from hive.cluster.ec2_cluster_spec import KEYS
from hive.core import HiveError, InputError, cli

if TYPE_CHECKING:
    from hive.cluster.compat.infra import ConfigCluster


def create(cluster: ConfigCluster, args: argparse.Namespace) -> None:
    """Launch the cluster."""
    _key_path(args.ssh_key)
    if args.clean_create:
        _terminate(cluster, args)
    cluster.launch(verbose=True)
    cli.print_line(f"{cluster.cluster_name} is launched.")
    if args.horovod:
        setup_horovod(cluster, args)


def delete(cluster: ConfigCluster, args: argparse.Namespace) -> None:
    """Remove the cluster, with its files."""
    if not _terminate(cluster, args):
        raise HiveError(f"The cluster {cluster.cluster_name} does not exist.")
    cli.print_line(f"{cluster.cluster_name} is deleted.")


def describe(cluster: ConfigCluster, args: argparse.Namespace) -> None:
    """Print the nodes' addresses."""
    ips = cluster.ips if cluster._existing() else None
    if args.json:
        cli.print_json(ips)
    else:
        cli.print_line(str(ips or "Cluster does not exist"))


def ssh_cmd(cluster: ConfigCluster, args: argparse.Namespace) -> None:
    """Print the command that logs in to the master."""
    address = cluster.ips["master_private_ip" if args.ssh_to_private_ip else "master_public_ip"]
    if not address:
        raise HiveError("The master has no public address.", remedy="Pass --ssh_to_private_ip.")
    cli.print_line(shlex.join(["ssh", "-A", f"{cluster.config.username}@{address}"]))


def setup_horovod(cluster: ConfigCluster, args: argparse.Namespace) -> None:
    """Let the nodes log in to each other, and write ~/hostfile on the master."""
    with cli.progress("Setting up SSH between the nodes"):
        shell = cluster.get_shell(
            _key_path(args.ssh_key),
            use_public_ips=not args.ssh_to_private_ip,
            wait_for_ssh_timeout=600,
        )
        compat.orch.set_up_passwordless_ssh_from_master_to_workers(shell)
        compat.orch.generate_hostfile(cluster, shell, args.slots)
    cli.print_line("The nodes can log in to each other, and the master has ~/hostfile.")


_ACTIONS: dict[str, Callable[[ConfigCluster, argparse.Namespace], None]] = {
    action.__name__.replace("_", "-"): action
    for action in (create, delete, describe, ssh_cmd, setup_horovod)
}
_SWITCHES = {
    "--clean_create": "create: delete the cluster first, if it exists",
    "--horovod": "create: do setup-horovod afterwards",
    "--ssh_to_private_ip": "use the private addresses, as from inside the VPC",
    "--any-owner": "delete a colleague's cluster",
    "--yes": "delete it even if someone has booked its GPUs",
    "--json": "describe: print JSON",
    "--verbose": "say which settings are used",
    "--debug": "add the traceback to errors",
}


def main() -> NoReturn:
    """Run the `ec3` command, and exit with its status."""
    parser = _parser()
    if sys.argv[1:2] in ([], ["help"]):
        parser.print_help()
        sys.exit(0)
    args = parser.parse_args()
    cli.unwind_on_signals()
    cli.exit_after(lambda: _ACTIONS[args.action](_cluster(args), args), debug=args.debug)


def _parser() -> argparse.ArgumentParser:
    actions = "".join(f"\n  {name:15}{action.__doc__}" for name, action in _ACTIONS.items())
    parser = argparse.ArgumentParser(
        prog="ec3",
        usage="ec3 ACTION CONFIG [FLAGS]",
        description=f"ec2-cluster's commands, done by hive.\n{actions}",
        epilog="Example: ec3 create cluster.yaml --node_count 4 --horovod",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("action", choices=_ACTIONS, metavar="ACTION")
    parser.add_argument("config", metavar="CONFIG", help="ec2-cluster's cluster.yaml")
    for flag, summary in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=summary)
    parser.add_argument("--ssh_key", metavar="KEY", help="a path, or the NAME of ~/.ssh/NAME.pem")
    parser.add_argument(
        "--slots",
        type=_slots,
        default=8,
        metavar="N",
        help="the hostfile's slots per node; by default 8",
    )
    keys = parser.add_argument_group("to override the file")
    for key in KEYS:
        keys.add_argument(f"--{key}", metavar="VALUE")
    return parser


def _slots(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it should be a whole number above zero")
    return int(text)


def _cluster(args: argparse.Namespace) -> ConfigCluster:
    from hive.cluster.spec_parser import parse_flag

    flags = {key: text for key in KEYS if (text := getattr(args, key)) is not None}
    overrides = {key: parse_flag(key, text) for key, text in flags.items()}
    cluster = compat.infra.ConfigCluster(args.config, overrides)
    if args.verbose:
        cli.note(f"Settings: {cluster.config}")
    return cluster


def _key_path(key: str | None) -> Path | None:
    if key is None:
        return None
    path = Path(key if "/" in key else f"~/.ssh/{key.removesuffix('.pem')}.pem").expanduser()
    if not path.is_file():
        raise InputError(f"There is no SSH key at {path}.")
    return path


def _terminate(cluster: ConfigCluster, args: argparse.Namespace) -> bool:
    """Remove the cluster and return whether it had nodes. Leftover groups go in either case."""
    nodes = cluster._existing()
    cli.confirm_claims(nodes, f"Delete {cluster.cluster_name}?", yes=args.yes)
    cluster.terminate(verbose=True, any_owner=args.any_owner)
    return bool(nodes)
