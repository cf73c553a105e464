"""How someone shows that a Unix account is theirs: by a symbolic link that the account owns.

Anyone can read a link, whatever the umask, and nobody can change what it says. It holds only a
digest of the secret, so those who see it in /tmp cannot use it.
"""

import shlex
from dataclasses import dataclass

from hive.reserve.domain.credentials import digest_of

LASTS_MINUTES = 60


@dataclass(frozen=True)
class Proof:
    name: str
    secret: str

    @property
    def command(self) -> str:
        """What its user runs."""
        return f"ln -s {shlex.quote(self._statement)} {self._path}"

    @property
    def removal(self) -> str:
        return f"rm -f {self._path}"

    @property
    def inspection(self) -> str:
        """What the server runs, under its own login. To find, a uid with no name is its name."""
        fresh_link = f"-maxdepth 0 -type l ! -nouser -mmin -{LASTS_MINUTES}"
        return f"id -u; find {self._path} {fresh_link} -printf '%U\\n%u\\n%l'"

    def is_shown_by(self, output: str) -> bool:
        """Root can make a link in any name, and the server's own account is nobody's to claim."""
        match output.split("\n"):
            case [own_id, owner_id, self.name, self._statement]:
                return owner_id not in ("0", own_id)
        return False

    @property
    def _code(self) -> str:
        return digest_of(f"{self.name}\0{self.secret}")[:32]

    @property
    def _path(self) -> str:
        return f"/tmp/hive-signup-{self._code}"

    @property
    def _statement(self) -> str:
        """It warns someone who was talked into running another's command."""
        return f"I am {self.name} and I am signing up to hive myself: {self._code}"
