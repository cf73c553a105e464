"""Loads the user's SSH keys, reading each file once and asking for a passphrase only if needed."""

import asyncio
import functools
import os
import termios
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import asyncssh
from asyncssh import SSHKeyPair

from hive.core.remote.ssh.routes import Identity
from hive.core.terminal import in_foreground, is_prompting, passphrases

_DEFAULT_FILES = ("id_ed25519", "id_ecdsa", "id_rsa")
_PASSPHRASE_TRIES = 3
_AGENT_TIMEOUT_S = 5
_UNREADABLE = (OSError, asyncssh.KeyImportError, asyncssh.KeyEncryptionError)
_LOCAL_FLAGS = 3


class _KeyFile:
    def __init__(self, path: Path, certificates: Sequence[Path]) -> None:
        self.path = path
        self.pairs: Sequence[SSHKeyPair] = ()
        self.problem: str | None = None
        self.encrypted = False
        self.asked = False
        self._certificates = [file for file in certificates if file.is_file()]
        self.load(None)

    def load(self, passphrase: str | None) -> None:
        try:
            self.pairs = asyncssh.load_keypairs(
                [self.path], passphrase, self._certificates, unsafe_skip_rsa_key_validation=True
            )
            self.problem = None
        except _UNREADABLE as error:
            self.encrypted = self.encrypted or "passphrase" in str(error).lower()
            reason = error.strerror if isinstance(error, OSError) else "it is not a private key"
            self.problem = "it is encrypted; add it with ssh-add" if self.encrypted else reason

    @functools.cached_property
    def public_data(self) -> bytes | None:
        if self.pairs:
            return self.pairs[0].key_public_data
        for path in (self.path, Path(f"{self.path}.pub")):
            with suppress(*_UNREADABLE):
                return asyncssh.read_public_key(path).public_data
        return None

    async def ask(self) -> None:
        for _ in range(_PASSPHRASE_TRIES):
            known = passphrases.pop(str(self.path), None)
            if not (passphrase := known or await ask_secret(f"Passphrase for {self.path}: ")):
                break
            await asyncio.to_thread(self.load, passphrase)
            if self.pairs:
                passphrases[str(self.path)] = passphrase
                break
        self.asked = True


@functools.cache
def _key_file(path: Path, certificates: tuple[Path, ...], changed_at: int | None) -> _KeyFile:
    """Load a key file. It is cached for the process, so a passphrase is asked for once."""
    return _KeyFile(path, certificates)


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


class Keyring:
    """The keys from files and SSH agents that logins can offer."""

    def __init__(self) -> None:
        self._agents: list[asyncssh.SSHAgentClient] = []
        self._agent_keys: dict[str, asyncio.Task[Sequence[SSHKeyPair]]] = {}
        self._asking = asyncio.Lock()

    async def keys(self, identity: Identity) -> list[SSHKeyPair]:
        """Return the keys to offer, configured ones first, as a server allows only a few tries."""
        in_agent = await self._in_agent(identity.agent)
        from_files = [
            pair
            for file in self._files(identity)
            for pair in file.pairs or [p for p in in_agent if p.key_public_data == file.public_data]
        ]
        others = [] if identity.named_keys_only else list(in_agent)
        ordered = from_files + others if identity.key_files else others + from_files
        return list({pair.public_data: pair for pair in ordered}.values())

    async def unlock(self, identity: Identity, refused: list[SSHKeyPair]) -> list[SSHKeyPair]:
        """Ask for passphrases until there is a key that was not refused yet."""
        tried = {pair.key_public_data for pair in refused}
        async with self._asking:
            for file in self._files(identity):
                if file.encrypted and file.public_data not in tried:
                    if not file.asked:
                        await file.ask()
                    if fresh := [pair for pair in file.pairs if pair.key_public_data not in tried]:
                        return fresh
        return []

    def trouble(self, identity: Identity) -> str | None:
        """Explain why a configured key could not be offered, or return None."""
        unusable = (file for file in self._files(identity) if file.problem)
        return next(
            (f"The key {file.path} was not used: {file.problem}." for file in unusable), None
        )

    def _files(self, identity: Identity) -> list[_KeyFile]:
        usual = (Path.home() / ".ssh" / name for name in _DEFAULT_FILES)
        present = (path for path in usual if _changed_at(path) is not None)
        configured = present if identity.use_default_keys else identity.key_files
        paths = [*configured, *identity.fallback_key_files]
        return [_key_file(path, identity.certificate_files, _changed_at(path)) for path in paths]

    async def _in_agent(self, path: str | None) -> Sequence[SSHKeyPair]:
        if not path:
            return ()
        if path not in self._agent_keys:
            self._agent_keys[path] = asyncio.create_task(self._ask_agent(path))
        return await asyncio.shield(self._agent_keys[path])

    async def _ask_agent(self, path: str) -> Sequence[SSHKeyPair]:
        agent = asyncssh.SSHAgentClient(path)
        self._agents.append(agent)
        try:
            return await asyncio.wait_for(agent.get_keys(), _AGENT_TIMEOUT_S)
        except (OSError, ValueError):  # A stale SSH_AUTH_SOCK is common, in tmux above all.
            return ()

    def close(self) -> None:
        """Close the connections to SSH agents."""
        for agent in self._agents:
            agent.close()


async def ask_secret(prompt: str) -> str | None:
    """Prompt as ssh does, on the terminal or through SSH_ASKPASS. Return None if neither works."""
    askpass = os.environ.get("SSH_ASKPASS")
    require = os.environ.get("SSH_ASKPASS_REQUIRE")
    with suppress(OSError):
        if not (askpass and require in ("force", "prefer")):
            descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                if in_foreground(descriptor):
                    return await _ask_on(descriptor, prompt)
            finally:
                os.close(descriptor)
    return await _ask_through(askpass, prompt) if askpass and require != "never" else None


async def _ask_on(descriptor: int, prompt: str) -> str:
    """Prompt on a terminal without echo. Ctrl-C cannot end `getpass` outside the main thread."""
    before, quiet = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
    quiet[_LOCAL_FLAGS] &= ~termios.ECHO
    is_prompting.set()
    try:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, quiet)
        os.write(descriptor, os.fsencode(prompt))
        while True:
            with suppress(BlockingIOError):
                return os.fsdecode(os.read(descriptor, 4096)).rstrip("\r\n")
            await asyncio.sleep(0.05)  # macOS cannot wait on /dev/tty.
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
        os.write(descriptor, b"\n")
        is_prompting.clear()


async def _ask_through(askpass: str, prompt: str) -> str | None:
    try:
        process = await asyncio.create_subprocess_exec(
            askpass, prompt, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
    except OSError:
        return None
    answer, _ = await process.communicate()
    return None if process.returncode else os.fsdecode(answer).rstrip("\r\n")
