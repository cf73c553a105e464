"""A team's hive on separate hosts, as its members use it."""

import functools
import json
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from hive.reserve import User
from hive.reserve.settings import ReserveSettings
from hive.reserve.wiring import open_calendar
from hive_testing import needs
from hive_testing.lab.hosts import Network
from hive_testing.openssh import make_key
from hive_testing.processes import eventually
from hive_testing.server import PASSWORD

URL = "http://10.77.0.1:8000"
CONFIG = ".config/hive/hive.toml"
STATE = ".local/state/hive"
MEMBERS = ("adm", "ann", "bob")

QUICK = {
    "HIVE_SSH__CONNECT_TIMEOUT": "5s",
    "HIVE_SSH__KEEPALIVE_TIMEOUT": "4s",
    "HIVE_RESERVE__WATCH__INTERVAL": "0.5s",
    "HIVE_RESERVE__WATCH__LEASE": "6s",
}
"""The settings by which an outage is noticed in seconds."""

_IMPORT_EVERYTHING = """
import importlib, pkgutil
for name in ("hive.core", "hive.cluster.cli", "hive.reserve"):
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(module.name)
import anyio._backends._asyncio, httpcore, sqlalchemy.dialects.sqlite, uvicorn.protocols.http.auto
"""


class Lab:
    """The hosts `server` and `laptop`, and the nodes `n1` and `n2` with four GPUs each.

    After `serve`, ann, bob and the admin adm are logged in on every host, and the watcher may act
    as them. `ledger` is a folder that every host has as /mnt. `settings` are the HIVE_ variables
    that `hive`, `start` and `serve` pass on; clear them to run with the defaults.
    """

    def __init__(self, folder):
        self._folder, self.settings = folder, dict(QUICK)
        self.tokens, self.service = {}, None
        with ExitStack() as stack:
            network = stack.enter_context(closing(Network(folder)))
            self.server, self.laptop = network.add_host("server"), network.add_host("laptop")
            self.nodes = self.n1, self.n2 = [network.add_host(n, gpus=4) for n in ("n1", "n2")]
            self.hosts, self.ledger = network.hosts, network.ledger
            self.close = stack.pop_all().close
        _compile_hive()

    def list_nodes(self, host, user, more=""):
        """Write a config that has both nodes, and then the TOML in `more`."""
        tables = (f'[nodes.{node.name}]\naddress = "{node.address}"\n' for node in self.nodes)
        host.write(user, CONFIG, "".join(tables) + more)

    def serve(self, config="", *, port=8000):
        """Start `hive reserve serve` on the server. The first call also sets the team up."""
        if not self.tokens:
            self.list_nodes(self.server, "hive", config)
            self._set_up_team()
        variables = self.settings | {"LD_PRELOAD": "/usr/local/bin/clock.so"}
        serve = ("reserve", "serve", "--host", "0.0.0.0", "--port", port)
        self.service = service = self.server.start_hive("hive", *serve, env=variables)
        eventually(lambda: service.status is not None or self._is_serving(), timeout=90)
        assert service.status is None, service.stderr
        return service

    def stop_server(self, number=signal.SIGTERM):
        self.service.signal(number)
        self.service.nsenter.wait(60)

    def start(self, user, *arguments, host=None, env=(), **options):
        """Start `hive` as the user, by default on the laptop."""
        variables = self.settings | dict(env)
        return (host or self.laptop).start_hive(user, *arguments, env=variables, **options)

    def hive(self, user, *arguments, status=0, **options):
        return self.start(user, *arguments, **options).wait(status)

    def json(self, user, *arguments, **options):
        at = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(
            self.hive(user, *arguments[:at], "--json", *arguments[at:], **options).stdout
        )

    def api(self, user, path, body=None, *, method=None):
        """Call a route from the server's own host, far faster than the command can."""
        curl = ["curl", "-sS", "--fail-with-body", "--max-time", 60, f"{URL}/api/v1/{path}"]
        curl += ["--oauth2-bearer", self.tokens[user]]
        curl += [] if body is None else ["--json", json.dumps(body)]
        curl += ["--request", method] if method else []
        return json.loads(self.server.start("root", *curl).wait().stdout or "null")

    def _is_serving(self):
        return any(word in self.service.stderr for word in ("Watching ", "Standing by"))

    def _set_up_team(self):
        needs.program("curl")
        source, library = Path(__file__).with_name("clock.c"), self.server.bin / "clock.so"
        subprocess.run(
            [needs.program("gcc"), "-shared", "-fPIC", source, "-o", library], check=True
        )
        database = self._folder / "reserve.db"
        with closing(open_calendar(ReserveSettings(database=str(database)))) as calendar:
            calendar.accounts.set_up(calendar.accounts.setup_token(), "adm", PASSWORD)
            for user in MEMBERS[1:]:
                calendar.rules.save("adm", User(name=user))
            self.tokens = {
                user: calendar.accounts.add_token(user, "lab").secret for user in MEMBERS
            }
        self.server.write("hive", f"{STATE}/reserve.db", database.read_bytes())
        key = make_key(self._folder / "watcher_key")
        self.server.write("hive", f"{STATE}/watcher_key", key.read_text()).chmod(0o600)
        for user, token in self.tokens.items():
            logins = {"version": 1, "logins": [{"url": URL, "user": user, "token": token}]}
            for host in self.hosts:
                host.write(user, f"{STATE}/logins.json", json.dumps(logins)).chmod(0o600)
            for node in self.nodes:
                with (node.home(user) / ".ssh/authorized_keys").open("a") as file:
                    file.write(key.with_suffix(".pub").read_text())


@functools.cache
def _compile_hive():
    """Write hive's bytecode, which the hosts' users cannot, and would compile at each start."""
    subprocess.run([sys.executable, "-E", "-c", _IMPORT_EVERYTHING], check=True)
