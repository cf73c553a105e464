"""Registers the `hive ml` command and its `hive doctor` check."""

from collections.abc import Iterator

from hive.core import Check, Command, Diagnosis, hookimpl


@hookimpl
def hive_commands() -> list[Command]:
    """Add the `hive ml` command."""
    return [Command("ml", "Fit and apply models, here or on your nodes.", "hive.ml.cli:app")]


@hookimpl
def hive_checks() -> list[Check]:
    """Add the check of this machine's GPU to `hive doctor`."""
    return [Check("ml", _check_gpu)]


def _check_gpu() -> Iterator[Diagnosis]:
    """Check this machine's GPU. Nodes are checked when workers start on them."""
    from hive.ml import devices

    if not devices.has_driver():
        yield Diagnosis("ok", "This machine has no NVIDIA driver, so its own fits use the CPU.")
    elif error := devices.gpu_error():
        yield Diagnosis("warning", error.message, remedy=error.remedy)
    else:
        yield Diagnosis("ok", "CuPy works, so fits on this machine use its GPU.")
