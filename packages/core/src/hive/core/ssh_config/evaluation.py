"""Works out the options that an SSH config gives to one host."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hive.core.errors import InputError
from hive.core.paths import local_user
from hive.core.ssh_config import installed_ssh, local_machine
from hive.core.ssh_config.canonical import canonical_name
from hive.core.ssh_config.options import Options, apply
from hive.core.ssh_config.patterns import matches, matches_ignoring_case
from hive.core.ssh_config.syntax import (
    SYSTEM_FILE,
    ConfigFiles,
    Criterion,
    Directive,
    check_include_depth,
    criteria_of,
    parse_hop,
)
from hive.core.ssh_config.tokens import Tokens, expand, expand_command, tokens_for

_PATH_LISTS = ("IdentityFile", "CertificateFile", "UserKnownHostsFile")
_PATHS = ("IdentityAgent", "ForwardAgent", "RevokedHostKeys")


@dataclass(frozen=True)
class Login:
    """The `ssh` command that a login corresponds to: `ssh HOST sh`, or `ssh -W` for a jump host."""

    host: str
    given: Options = field(default_factory=dict)
    """The options on its command line, which win over those of the files."""
    as_jump_host: bool = False


class Evaluation:
    """Evaluates the files for one login, in a first pass and, if they ask for it, a final one."""

    def __init__(
        self,
        files: ConfigFiles,
        commands: local_machine.LocalCommands,
        login: Login,
        *,
        assume: bool | None,
    ) -> None:
        self._files = files
        self._commands = commands
        self._login = login
        self._assume = assume
        self._options = dict(login.given)
        self._canonical: str | None = None
        """The host's final name, which is known in the final pass."""
        self._wants_final_pass = False

    async def options(self, paths: list[Path]) -> Options:
        """Return the options that are set, with their tokens and variables expanded."""
        await self._read_all(paths)
        rules = self._options if self._assume is None else {}
        self._canonical = await canonical_name(self._hostname, rules)
        if self._wants_final_pass or self._options.get("CanonicalizeHostname"):
            await self._read_all(paths)
        return self._expanded()

    async def _read_all(self, paths: list[Path]) -> None:
        for path in paths:
            await self._read(path, (path,), can_match=True)

    async def _read(self, path: Path, chain: tuple[Path, ...], *, can_match: bool) -> None:
        """Read one file. `chain` has the files whose `Include` lines led to it, and the file.

        A file that is included from a block that does not match is read too, because a `Match
        final` in it still asks for the final pass.
        """
        for block in self._files.blocks(path):
            header = block.header
            if header is None:
                active = can_match
            elif header.keyword == "host":
                active = can_match and matches(self._canonical or self._login.host, header.words)
            else:
                active = await self._match(header, can_match=can_match)
            for directive in block.directives if active else block.includes:
                if directive.keyword != "include":
                    apply(directive, self._options)
                    continue
                for included in self._included(directive, chain):
                    await self._read(included, (*chain, included), can_match=active)

    def _included(self, directive: Directive, chain: tuple[Path, ...]) -> Iterator[Path]:
        check_include_depth(directive, len(chain))
        for word in directive.words:
            pattern = word
            if _has_references(word) and not installed_ssh.takes_include_literally():
                pattern = expand(word, self._tokens(self._hostname), "Include", variables=True)
            yield from self._files.included(pattern, by_system_file=chain[0] == SYSTEM_FILE)

    async def _match(self, line: Directive, *, can_match: bool) -> bool:
        """Evaluate a `Match` line from left to right, up to the first criterion that fails."""
        criteria = criteria_of(line)
        for criterion in criteria:
            if criterion.name == "final":
                self._wants_final_pass |= (
                    not criterion.negated or installed_ssh.negated_final_asks_for_final_pass()
                )
        if not can_match:
            return False
        unknown = []
        for criterion in criteria:
            if (holds := await self._holds(criterion, line)) is None:
                unknown.append(criterion.name)
            elif not holds:
                return False
        if unknown:
            raise line.error(f"'{unknown[0]}' is not a criterion of Match that hive knows.")
        return True

    async def _holds(self, criterion: Criterion, line: Directive) -> bool | None:
        """Return whether a criterion holds, with its negation, or None if it is unknown."""
        name, argument, negated = criterion
        if name in ("exec", "localnetwork") and self._assume is not None:
            return self._assume
        if name == "all":
            result = True
        elif name in ("canonical", "final"):
            result = self._canonical is not None
        elif name in ("host", "originalhost"):
            host = self._hostname if name == "host" else self._login.host
            result = matches_ignoring_case(host, argument)
        elif name == "exec":
            command = expand_command(argument, self._tokens(self._hostname), "Match exec")
            status, _ = await self._commands.run(local_machine.in_user_shell(command), "Match exec")
            result = status == 0
        elif name == "localnetwork":
            try:
                result = local_machine.is_on_network(argument)
            except ValueError as error:
                raise line.error(f"Match localnetwork is wrong: {error}.") from None
        elif (subject := self._subject(name)) is not None:
            result = _matches_list(subject, argument)
        else:
            return None
        return result != negated

    def _subject(self, criterion: str) -> str | None:
        """Return the text that a criterion's patterns are matched against."""
        if criterion == "version":
            return installed_ssh.version()
        return {
            "user": self._user,
            "localuser": local_user(),
            "tagged": self._options.get("Tag", ""),
            "command": "" if self._login.as_jump_host else "sh",
            "sessiontype": "none" if self._login.as_jump_host else "exec",
        }.get(criterion)

    @property
    def _hostname(self) -> str:
        return self._canonical or expand(
            self._options.get("Hostname", "%h"), {"h": self._login.host}, "Hostname"
        )

    @property
    def _user(self) -> str:
        return self._options.get("User") or local_user()

    def _tokens(self, default_alias: str) -> Tokens:
        """Return the tokens' current values. The default of `%k` depends on where it is used."""
        jump = self._options.get("ProxyJump")
        return tokens_for(
            original=self._login.host,
            host=self._hostname,
            port=self._options.get("Port", 22),
            user=self._user,
            alias=self._options.get("HostKeyAlias", default_alias),
            jump=parse_hop(jump.rpartition(",")[2]).host if jump else "",
        )

    def _expanded(self) -> Options:
        options = self._options
        options["Hostname"] = self._canonical
        if "HostKeyAlias" in options:
            options["HostKeyAlias"] = options["HostKeyAlias"].lower()
        user = "" if "User" in self._login.given else options.get("User", "")
        if _has_references(user) and not installed_ssh.takes_user_literally():
            others = {k: v for k, v in self._tokens(self._login.host).items() if k not in "Cr"}
            options["User"] = expand(user, others, "User", variables=True)
        tokens = self._tokens(self._login.host)
        _expand_paths(options, tokens)
        if command := options.get("ProxyCommand"):
            options["ProxyCommand"] = expand_command(command, tokens, "ProxyCommand")
        if "ProxyJump" not in self._login.given and (jump := options.get("ProxyJump")):
            options["ProxyJump"] = expand(jump, tokens, "ProxyJump")
        if words := options.get("KnownHostsCommand"):
            options["KnownHostsCommand"] = _known_hosts_command(words, options, tokens)
        return options


def _matches_list(subject: str, pattern_list: str) -> bool:
    # Since OpenSSH 10, having no tag or no command is matched by "" and not by "*".
    if not subject and not installed_ssh.wildcard_matches_no_tag():
        return not pattern_list
    return matches(subject, pattern_list.split(","))


def _expand_paths(options: Options, tokens: Tokens) -> None:
    for name in _PATH_LISTS:
        if name in options:
            options[name] = [expand(path, tokens, name, variables=True) for path in options[name]]
    for name in _PATHS:
        if isinstance(options.get(name), str):
            options[name] = expand(options[name], tokens, name, variables=True)


def _known_hosts_command(words: list[str], options: Options, tokens: Tokens) -> list[str]:
    """Expand the command that lists a host's keys. hive runs it before it connects."""
    name = known_hosts_name(options["Hostname"], options.get("Port", 22), options)
    tokens = {**tokens, "H": name, "I": "HOSTNAME"}
    if any(letter in "fKt" for word in words for letter in re.findall("%(.)", word)):
        raise InputError(
            "hive cannot run the SSH config's KnownHostsCommand with %f, %K or %t, since it needs "
            "the host's keys before it connects.",
            remedy="Have the command list all keys of %H.",
        )
    return [words[0], *(expand(w, tokens, "KnownHostsCommand", variables=True) for w in words[1:])]


def known_hosts_name(host: str, port: int, options: Options) -> str:
    """Return the name under which a host's keys are listed."""
    return options.get("HostKeyAlias") or (host if port == 22 else f"[{host}]:{port}").lower()


def _has_references(text: str) -> bool:
    return "%" in text or "${" in text
