"""The host entry that every parser yields, and the validation of its settings."""

from typing import Any, NamedTuple

from hive.core.config.sections import NodeSettings
from hive.core.config.validation import validate
from hive.core.errors import InputError


class HostEntry(NamedTuple):
    """One host from another tool's file. `location` names its line for error messages."""

    host: str
    """A host name, a range of them, or an IP address."""
    settings: dict[str, Any]
    """Keys of `[nodes.NAME]`, with values that have been checked."""
    location: str


def validated_setting(setting: str, value: object, *, key: str, location: str) -> Any:
    """Validate and convert the value of a node setting. An error names the file's own `key`."""
    try:
        return getattr(validate(NodeSettings, {setting: value}, source=location), setting)
    except InputError as error:
        message = error.message.replace(f": '{setting}' cannot", f": '{key}' cannot", 1)
        raise InputError(message, remedy=error.remedy) from None
