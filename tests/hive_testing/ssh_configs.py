"""Writes seeded SSH configs, and compares what hive makes of them with `ssh -G`.

A config has only what the installed `ssh` knows, so a newer one on the PATH tests more rules. As a
script, this compares configs that need name lookups, for a namespace whose /etc/hosts has `HOSTS`.
"""

import asyncio
import os
import pwd
import random
import re
import socket
import subprocess
import sys
from pathlib import Path

from hive.core import HiveError
from hive.core.ssh_config import installed_ssh
from hive.core.ssh_config.evaluation import Login
from hive.core.ssh_config.reader import OpenSshConfig
from hive.core.ssh_config.syntax import parse_hop

LOCAL_USER = pwd.getpwuid(os.getuid()).pw_name
HOSTS = """127.0.0.2 gpu1.lab.test gpu1.lab.test.
127.0.0.3 real.cloud.test gpu2.lab.test. gpu2.lab.test gpu2
127.0.0.4 real.lab.test gate.far.test. gate.lab.test.
"""
NAMES = ("gpu1", "gpu2", "GPU1", "gate", "gpu1.lab.test", "127.0.0.9", "0x7f.9", "::1")
PATTERNS = (
    *("*", "*", "gpu*", "gpu?", "gpu1", "gpu2", "GPU1", "gate", "*.test", "*.lab.test", "g*1*"),
    *("127.0.0.*", "gpu[12]", "real*", "gpu1,gpu2", "::1", "????"),
)
# In the namespace, every name is looked up in /etc/hosts alone.
LOOKUPS = {
    "CanonicalizeHostname": ("yes", "yes", "always"),
    "CanonicalDomains": ("lab.test", "far.test LAB.test", "nowhere.test", "none"),
    "CanonicalizeMaxDots": ("0", "1", "2"),
    "CanonicalizeFallbackLocal": ("yes", "yes", "no"),
    "CanonicalizePermittedCNAMEs": ("*.lab.test:*.cloud.test", "gpu*,gate*:real.*", "none"),
}
VALUES = {
    "HostName": ("%h.lab.test", "gpu2", "Real.Lab.Test", "127.0.0.7", "%h", '"gpu1"'),
    "User": ("ann", "bob", '"LAB\\me"', "'ann'", "a@b.test", "a#b"),
    "Port": ("22", "2222", '"2200"', "022"),
    "ProxyJump": ("gate", "none", "ann@gate:2022", "a,b", "ssh://bob@gate:23", "[::1]:24"),
    "ProxyCommand": ("none", 'nc "a b" 22 # kept', "nc ${PORT:-22}"),
    "IdentityFile": ("~/a", "/b", '"/c d"', r"/e\ f", r"'/g\'h'", "none", r"/i\\j"),
    "CertificateFile": ("/a-cert.pub", "/b-cert.pub"),
    "IdentitiesOnly": ("yes", "no", "TRUE"),
    "IdentityAgent": ("none", "SSH_AUTH_SOCK", "/agent/%r@%h", "$AGENT", "${HIVE_TEST_WORD}/a"),
    "ForwardAgent": ("yes", "/dev/null"),  # After `no`, ssh -G prints a path that it does not use.
    "HostKeyAlias": ("alias", "Other"),
    "UserKnownHostsFile": ("/%h/%n/%p/%r /%k", "/%u/%i/%l/%L/%%", "none", "/${HIVE_TEST_WORD}"),
    "GlobalKnownHostsFile": ("/one /two", "/%h"),
    "StrictHostKeyChecking": ("yes", "no", "ask", "accept-new", "off"),
    "VerifyHostKeyDNS": ("yes", "no", "ask"),
    "CheckHostIP": ("yes", "no"),
    "AddressFamily": ("any", "inet"),
    "BindAddress": ("127.0.0.5", "127.0.0.6"),
    "ConnectTimeout": ("5", "1m30s", "none", "0"),
    "ServerAliveInterval": ("0", "20", "1H"),
    "ServerAliveCountMax": ("1", "9"),
    "CanonicalizeHostname": ("yes", "no", "no"),
    "LocalCommand": ("echo %T",),
    "Compression": ("yes",),
}
DEFAULTS = {
    "User": LOCAL_USER,
    "Port": 22,
    "IdentitiesOnly": False,
    "ForwardAgent": False,
    "StrictHostKeyChecking": "ask",
    "VerifyHostKeyDNS": False,
    "CheckHostIP": False,
    "AddressFamily": socket.AF_UNSPEC,
    "ServerAliveInterval": 0,
    "ServerAliveCountMax": 3,
}
COMPARED = [
    "Hostname",
    *(name for name in VALUES if not re.match("HostName|Canon|Local|Compr", name)),
]
SYNONYMS = {"true": "yes", "false": "no", "none": None}


def ssh_is_before(*release):
    return tuple(map(int, re.findall("[0-9]+", installed_ssh.version()))) < release


class ConfigGenerator:
    def __init__(self, seed, folder, *, lookups=False):
        self.random, self.folder, self.count = random.Random(seed), folder, 0
        self.lookups = lookups
        self.values = VALUES | (LOOKUPS if lookups else {})
        if lookups and ssh_is_before(9, 4):  # It took `ProxyJump none` for a jump host here.
            self.values["ProxyJump"] = ("gate",)
        if not ssh_is_before(9, 4):
            self.values["Tag"] = ("red", "blue")
        if not ssh_is_before(9, 6):
            self.values["UserKnownHostsFile"] += ("/%C/%j",)
        if not ssh_is_before(10, 0):
            self.values["User"] += ("%u-%p",)

    def file(self, depth=0):
        """Write a config, and return its path."""
        self.count += 1
        path = self.folder / f"{self.count}.conf"
        lines = []
        if self.lookups and not depth:
            lines = [self.line(name, self.random.choice(LOOKUPS[name])) for name in LOOKUPS]
        for number in range(self.random.randint(1, 3 if depth else 9)):
            if number or self.random.random() < 0.7:
                lines.append(self.random.choice([self.host, self.match, self.match])())
            lines += [self.directive(depth) for _ in range(self.random.randint(0, 4))]
        path.write_bytes(self.random.choice(["\n", "\r\n"]).join(lines).encode())
        path.chmod(0o600)
        return path

    def line(self, keyword, value):
        choice = self.random.choice
        keyword = choice([keyword, keyword, keyword.lower(), keyword.upper()])
        end = choice(["", "", " ", " # it's a comment", "\n", "\n  # Host *"])
        if keyword.lower().startswith("proxy") and "it's" in end:
            end = ""
        separator = choice([" ", " ", "=", " = ", "\t", " ="])
        return choice(["", "  ", "\t"]) + keyword + separator + value + end

    def directive(self, depth):
        if depth < 2 and self.random.random() < 0.08:
            return self.include(depth)
        name = self.random.choice([*self.values, *["HostName", "User", "Port", "IdentityFile"] * 2])
        return self.line(name, self.random.choice(self.values[name]))

    def include(self, depth):
        first, second = self.file(depth + 1), self.file(depth + 1)
        forms = [
            f"{first}",
            f'"{second}" {first} {self.folder}/missing',
            f"{self.folder}/{first.stem}.c*",
            f"~/.ssh/{first.name}",
            first.name,
        ]
        if not ssh_is_before(9, 9):
            forms.append(f"${{HOME}}/.ssh/{first.name} {self.folder}/%h.conf")
        return self.line("Include", self.random.choice(forms))

    def patterns(self, choices):
        picked = self.random.sample(choices, self.random.randint(1, min(3, len(choices))))
        return [self.random.choice(["", "", "", "!"]) + pattern for pattern in picked]

    def host(self):
        words = (self.random.choice([p, p, f'"{p}"']) for p in self.patterns(PATTERNS))
        return self.line("Host", " ".join(words))

    def match(self):
        choice = self.random.choice
        if self.random.random() < 0.2:
            return self.line("Match", choice(["all", "final all", "canonical all", "final"]))
        return self.line("Match", " ".join(self.criterion() for _ in range(choice([1, 1, 2, 3]))))

    def criterion(self):
        choice = self.random.choice
        patterns = {
            "host": PATTERNS,
            "Host": PATTERNS,
            "originalhost": PATTERNS,
            "user": ("ann", "b*", "ANN", LOCAL_USER, "*"),
            "localuser": (LOCAL_USER, "nobody", "*"),
        }
        commands = ("true", "false", "test %h = gpu1", "test %p = 22", "test %r = ann", "exit 3")
        arguments = {"exec": (*commands, "test %n = %h", "test %k = alias", "test %u = %r")}
        if not ssh_is_before(9, 4):
            patterns["tagged"] = ("red", "b*", "*")
            arguments["localnetwork"] = ("127.0.0.0/8", "192.0.2.0/24", "192.0.2.0/24,127.0.0.1")
        if not ssh_is_before(10, 0):
            patterns["sessiontype"] = ("exec", "shell", "none", "subsystem")
            patterns["command"] = ("sh", "rsync*", "*")
            patterns["version"] = ("OpenSSH_1?.*", "OpenSSH_9*")
        name = choice([*patterns, *arguments, "exec", "canonical", "final"])
        negation = choice(["", "", "", "!"])
        if name in ("canonical", "final"):
            return negation + name
        value = choice(arguments[name]) if name in arguments else None
        value = value or ",".join(self.patterns(patterns[name]))
        value = f'"{value}"' if " " in value or choice([True, False, False]) else value
        # Release 9.9p1 lost the `=` for all criteria, and sessiontype never had it.
        takes_equals = name != "sessiontype" and installed_ssh.version() != "OpenSSH_9.9p1"
        separator = choice([" ", " ", "=" if takes_equals else " "])
        return negation + name + separator + value

    def login(self):
        choice = self.random.choice
        given = {"User": choice([None, None, "ann"]), "Port": choice([None, None, None, 2222])}
        given["ProxyJump"] = choice([*[None] * 6, "other"])
        given = {name: value for name, value in given.items() if value}
        host = choice(NAMES[:-1] if self.lookups else NAMES)
        return Login(host, given, as_jump_host=choice([False, False, True]))


def according_to_ssh(path, login):
    """Return the compared options as `ssh -G` prints them, or None if it fails."""
    flags = {"User": "-l", "Port": "-p", "ProxyJump": "-J"}
    given = [word for name, value in login.given.items() for word in (flags[name], str(value))]
    target = ["-W", "far:22", login.host] if login.as_jump_host else [login.host, "sh"]
    command = ["ssh", "-G", "-F", path, *given, *target]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        return result.stderr
    printed = {}
    for line in result.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        if not re.match(r"~/\.ssh/id_|/.*/(\.ssh/|ssh_)known_hosts2$", value):  # Its defaults.
            printed[keyword] = f"{printed[keyword]} {value}" if keyword in printed else value
    return {name: _plain(name, printed.get(name.lower())) for name in COMPARED}


def according_to_hive(path, login):
    try:
        options = DEFAULTS | asyncio.run(OpenSshConfig().options_for(login, [path]))
    except HiveError as error:
        return error.message
    options["AddressFamily"] = "inet" if options["AddressFamily"] == socket.AF_INET else "any"
    return {name: _plain(name, options.get(name)) for name in COMPARED}


def _plain(name, value):
    if isinstance(value, list):
        value = " ".join(value) or None
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:g}"
    value = SYNONYMS.get(value, value)
    return [parse_hop(hop) for hop in value.split(",")] if value and name == "ProxyJump" else value


def differences(seeds, *, lookups=False):
    """Return a report of each login on which the two differ, and how many logins ssh accepted."""
    folder = Path.home() / ".ssh"
    folder.mkdir(exist_ok=True)
    reports, accepted = [], 0
    for seed in seeds:
        generator = ConfigGenerator(seed, folder, lookups=lookups)
        path = generator.file()
        for login in (generator.login() for _ in range(3)):
            from_ssh, from_hive = according_to_ssh(path, login), according_to_hive(path, login)
            if (
                "jumphost loop" in from_ssh
            ):  # hive goes straight to a host that is its own jump host.
                continue
            accepted += isinstance(from_ssh, dict)
            if isinstance(from_ssh, dict) and isinstance(from_hive, dict):
                wrong = {
                    name: (from_ssh[name], from_hive[name])
                    for name in from_hive
                    if from_ssh[name] != from_hive[name]
                }
            else:
                wrong = type(from_ssh) is not type(from_hive) and [
                    x for x in (from_ssh, from_hive) if isinstance(x, str)
                ]
            if wrong:
                reports.append(f"Seed {seed}, {login}: ssh and hive give {wrong}")
    return reports, accepted


if __name__ == "__main__":
    mismatches, count = differences(range(int(sys.argv[1])), lookups=True)
    print(*mismatches, f"ssh accepted {count}", sep="\n")  # noqa: T201
