"""Builds the environment variables that make a program see its devices and no others.

CUDA reads CUDA_VISIBLE_DEVICES. On AMD, the runtime first applies ROCR_VISIBLE_DEVICES. HIP then
numbers what is left from 0, and applies HIP_VISIBLE_DEVICES or, if that is unset or empty,
CUDA_VISIBLE_DEVICES. Every one of them is set or unset, so that no inherited value takes part.
"""

from collections.abc import Collection, Mapping, Sequence

from hive.core.config.sections import DEVICE_VARIABLES, RunSettings
from hive.core.config.validation import validate
from hive.core.devices.readings import Device, NodeReading
from hive.core.errors import HiveError

_CUDA, _HIP, _ROCR = DEVICE_VARIABLES
_SETTING = "HIVE_RUN__DEVICE_VARIABLES"

# HIP ignores an empty list, so it is ROCr that hides the cards. Ray refuses to start if only
# ROCr's variable is set, and would count "-1" in HIP's as a GPU.
_NO_AMD_GPUS = {_ROCR: "-1", _HIP: ""}


def chosen_variables(env: Mapping[str, str], settings: RunSettings) -> tuple[str, ...]:
    """Return `[run] device_variables`, which a program's own variables can override."""
    if _SETTING in env:
        settings = validate(RunSettings, {"device_variables": env[_SETTING]}, source=_SETTING)
    return settings.device_variables


def device_variables(
    reading: NodeReading, references: Sequence[str], *, names: Collection[str] = DEVICE_VARIABLES
) -> dict[str, str | None]:
    """Return the environment variables that make a program see only the given devices.

    Args:
        reading: A recent reading of the node.
        references: The devices, as in `Target.devices`. An empty sequence hides all of them.
        names: The variables to use for AMD GPUs, as in `[run] device_variables`.

    Returns:
        The value of each variable, or None for one that must be unset.

    Raises:
        InputError: The node has no such device.
        HiveError: A device is broken, is split by MIG, or cannot be identified reliably.
    """
    devices = reading.select_devices(references)
    for device in devices:
        _require_usable(device, reading)
    nvidia = [device for device in devices if device.vendor == "nvidia"]
    amd = [device for device in devices if device.vendor == "amd"]
    vendors = {device.vendor for device in reading.devices}
    variables: dict[str, str | None] = dict.fromkeys(DEVICE_VARIABLES)
    variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if "nvidia" in vendors or not devices:
        variables[_CUDA] = ",".join(_cuda_name(device, reading) for device in nvidia)
    if amd:
        # On a node that also has NVIDIA GPUs, CUDA's variable selects those. HIP's variable must
        # then be set, or HIP would read CUDA's.
        amd_names = {*names, _HIP} - {_CUDA} if "nvidia" in vendors else names
        return variables | _amd_variables(amd, reading, amd_names)
    is_simulated = any(device.simulated for device in devices)
    if not devices or is_simulated or ("amd" in vendors and _ROCR in names):
        variables.update(_NO_AMD_GPUS)
    return variables


def _require_usable(device: Device, reading: NodeReading) -> None:
    where = _selector(device, reading)
    if device.error:
        raise HiveError(f"{where} is broken: {device.error}")
    if device.mig_enabled:
        raise HiveError(f"{where} is split by MIG.", remedy=f"Select a slice, such as {where}:0.")


def _cuda_name(device: Device, reading: NodeReading) -> str:
    # Some programs crash on a UUID, so indices are better where they are sure to be CUDA's own. A
    # simulated GPU's index would be a real GPU's too, but its UUID matches nothing.
    gpus = [other for other in reading.devices if other.vendor == "nvidia"]
    is_list_complete = "nvidia-smi" not in (reading.error or "")
    if is_list_complete and not any(g.simulated or g.mig_enabled or g.error for g in gpus):
        return str(device.index)
    if device.has_unique_uuid:
        return device.id
    if uuid := reading.unshared_uuid(device):
        return uuid
    raise HiveError(
        f"{_selector(device, reading)} cannot be selected: it has no UUID of its own, and CUDA's "
        "indices are uncertain on a node with MIG or a broken GPU.",
        remedy="Use another GPU.",
    )


def _amd_variables(
    devices: Sequence[Device], reading: NodeReading, names: Collection[str]
) -> dict[str, str | None]:
    if _ROCR in names:
        values = {_ROCR: [_rocr_name(device, reading) for device in devices]}
        hip_indices = [str(index) for index in range(len(devices))]
    else:
        values = {}
        hip_indices = [_rocr_index(device, reading) for device in devices]
    values |= {name: hip_indices for name in names if name != _ROCR}
    # GPU_DEVICE_ORDINAL is one more filter on what ROCr lets through, which Slurm sets.
    return {"GPU_DEVICE_ORDINAL": None, **{name: ",".join(items) for name, items in values.items()}}


def _rocr_name(device: Device, reading: NodeReading) -> str:
    """Return the device's UUID for ROCr, or its index if the UUID may be shared.

    ROCr matches nothing to a UUID that partitions share, and the tools do not always reveal the
    sharing.
    """
    if device.uuid and device.has_unique_uuid and device.partition is None:
        return f"GPU-{device.id.removeprefix('0x').zfill(16)}"
    return _rocr_index(device, reading)


def _rocr_index(device: Device, reading: NodeReading) -> str:
    if device.runtime_index is None:
        raise HiveError(
            f"ROCm cannot open {_selector(device, reading)}.",
            remedy="Check that `rocminfo` lists it there, and that you are in the group `render`.",
        )
    return str(device.runtime_index)


def _selector(device: Device, reading: NodeReading) -> str:
    return f"{reading.node.name}/{device.name}"
