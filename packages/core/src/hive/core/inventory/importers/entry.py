"""What every reader yields, and the check of one value that names the file's own key."""

from typing import Any, NamedTuple

from hive.core.config.sections import NodeSettings
from hive.core.config.validation import validate
from hive.core.errors import InputError


class HostEntry(NamedTuple):
    host: str
    """A host name, a range of them, or an IP address."""
    settings: dict[str, Any]
    """Keys of `[nodes.NAME]`, with values that have been checked."""
    location: str


def checked(setting: str, value: object, *, key: str, location: str) -> Any:
    """Return the value as the node setting takes it. An error calls it `key`, as the file does."""
    try:
        return getattr(validate(NodeSettings, {setting: value}, source=location), setting)
    except InputError as error:
        message = error.message.replace(f": '{setting}' cannot", f": '{key}' cannot", 1)
        raise InputError(message, remedy=error.remedy) from None
