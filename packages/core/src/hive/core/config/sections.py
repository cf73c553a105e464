"""The config sections that core reads: `[ssh]`, `[run]` and `[nodes.NAME]`."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from hive.core.config.validation import Settings
from hive.core.errors import InputError
from hive.core.units import parse_duration, parse_size

DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def _duration(value: object) -> timedelta:
    try:
        return parse_duration(value if isinstance(value, timedelta) else str(value))
    except InputError:
        raise ValueError("it should be a duration such as 30s or 5m") from None


def _size(value: object) -> int:
    try:
        return value if isinstance(value, int) else parse_size(str(value))
    except InputError:
        raise ValueError("it should be a size such as 64M or 2G") from None


def _at_least_a_mebibyte(size: int) -> int:
    if size < 1024**2:
        raise ValueError("it should be a size of at least 1M")
    return size


def _one_word(text: str) -> str:
    # These reach ProxyCommand lines and `ssh -W`, where anything else would be syntax.
    if not re.fullmatch(r"[\w.:%\[][\w.:%@,\\\[\]/+-]*\$?", text):
        raise ValueError("it should be one word, with no space, quote or leading dash")
    return text


def _address(text: str) -> str:
    if "@" in text or "/" in text or text.count(":") == 1:
        raise ValueError("it should be a host name or IP address; `user` and `port` are other keys")
    return text


def _label(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise ValueError("a label has only letters, digits, '.', '_' and '-'")
    return text


def _split_commas(value: object) -> object:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


def _device_variables(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names or not set(names) <= set(DEVICE_VARIABLES):
        raise ValueError(f"it should list one or more of {', '.join(DEVICE_VARIABLES)}")
    return names


def _text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Word = Annotated[str, AfterValidator(_one_word)]
Address = Annotated[Word, AfterValidator(_address)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Labels = Annotated[
    tuple[Annotated[str, AfterValidator(_label)], ...], BeforeValidator(_split_commas)
]


class SshSettings(Settings):
    """The `[ssh]` section, which has the connection defaults for all nodes."""

    user: Word | None = None
    port: Port | None = None
    key: str | None = None
    known_hosts: str | None = None
    connect_timeout: Duration | None = None
    keepalive_timeout: Duration | None = None
    """How long a connection may stay silent before it counts as lost."""
    system_jump: bool = False


class RunSettings(Settings):
    """The `[run]` section of the config, which has the defaults for every run.

    Attributes:
        env: Environment variables to set.
        cwd: The working folder.
        setup: A shell line to run before the command.
        grace: How long a program has between SIGTERM and SIGKILL.
        reconnect_timeout: How long a client keeps trying to reconnect to a node of its run.
        log_limit: The most bytes that a node keeps of a rank's output.
        device_variables: The environment variables that select a program's AMD GPUs.
    """

    env: dict[str, Annotated[str, BeforeValidator(_text)]] = Field(default_factory=dict)
    cwd: str | None = None
    setup: str | None = None
    grace: Duration = timedelta(seconds=10)
    reconnect_timeout: Duration = timedelta(minutes=10)
    log_limit: Annotated[int, BeforeValidator(_size), AfterValidator(_at_least_a_mebibyte)] = 2**26
    device_variables: Annotated[
        tuple[str, ...], BeforeValidator(_split_commas), AfterValidator(_device_variables)
    ] = DEVICE_VARIABLES


class NodeSettings(Settings):
    """A `[nodes.NAME]` table. Its keys are described with the fields of `Node`."""

    address: Address | None = None
    port: Port | None = None
    user: Word | None = None
    jump: Word | None = None
    key: str | None = None
    peer_address: Address | None = None
    labels: Labels = ()
    hourly_price: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    shared_login: bool = False
