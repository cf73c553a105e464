"""The servers that this user has logged in to. Every command may read this, so it stays light."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hive.core import atomic_write, state_dir
from hive.reserve.versioned import read_versioned

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Login:
    url: str
    user: str
    token: str = field(repr=False)
    ca: str | None = field(default=None, repr=False)
    """Certificates to trust beside the system's, as PEM."""
    own_token: bool = True
    """Whether the token was made for this login alone, and so ends with it."""


def logins_file() -> Path:
    return state_dir() / "logins.json"


def logins() -> dict[str, Login]:
    """By URL, with the latest last."""
    if not (path := logins_file()).exists():
        return {}
    return read_versioned(
        path,
        FORMAT_VERSION,
        lambda stored: {one["url"]: Login(**one) for one in stored["logins"]},
        remedy="Delete it, and run `hive reserve login` again.",
    )


def remember(login: Login) -> None:
    _write([*_all_but(login.url), login])


def forget(url: str) -> None:
    _write(_all_but(url))


def _all_but(url: str) -> list[Login]:
    return [one for one in logins().values() if one.url != url]


def _write(kept: list[Login]) -> None:
    with atomic_write(logins_file(), private=True) as draft:
        draft.chmod(0o600)
        stored = {"version": FORMAT_VERSION, "logins": [asdict(one) for one in kept]}
        draft.write_text(json.dumps(stored, indent=2) + "\n")
