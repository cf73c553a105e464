"""The team server on a loopback port: in a thread of this process, or as the real command."""

import asyncio
import re
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from hive.reserve import User
from hive.reserve.server.app import create_app
from hive.reserve.server.runner import Listener
from hive.reserve.settings import ReserveSettings, ServeSettings
from hive_testing.processes import HIVE, eventually

PASSWORD = "correct horse battery"


_shared_routes = []


def _create_app(calendar, settings):
    """Return a new app with its own state, but with the route objects of the first one.

    FastAPI builds a route's validators on first use, which takes longer than most tests. Routes
    find the calendar through the request, so they hold nothing that belongs to one app.
    """
    app = create_app(calendar, settings)
    if _shared_routes:
        app.router.routes[:] = _shared_routes
    else:
        _shared_routes.extend(app.router.routes)
    return app


class _BaseServer:
    def __init__(self):
        self._stack = ExitStack()

    def api(self, token=None, **options):
        """Return an httpx client whose paths are relative to /api/v1."""
        # A context of its own spares each client the reading of the system's certificates.
        options.setdefault("verify", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        client = httpx.Client(base_url=f"{self.url}/api/v1", timeout=120, **options)
        if token:
            client.headers["Authorization"] = f"Bearer {token}"
        self._stack.callback(client.close)
        return client

    def set_up(self, name, password=PASSWORD):
        """Create the first admin, and return their token."""
        api, account = self.api(), {"name": name, "password": password}
        api.post("setup", json=account | {"token": self.setup_token()}).raise_for_status()
        return api.post("login", json=account | {"label": "test"}).json()["secret"]

    def __exit__(self, *_):
        self._stack.close()


class ThreadServer(_BaseServer):
    """Serves any calendar, such as a lab's. It has no watcher."""

    def __init__(self, calendar, settings=None):
        super().__init__()
        self.calendar = calendar
        self.app = _create_app(calendar, settings or ReserveSettings())
        self._tokens = {}

    def __enter__(self):
        listener = Listener(self.app, ServeSettings(port=0, proxies="127.0.0.1"))
        self.url = listener.url
        loop = asyncio.new_event_loop()
        running = loop.create_task(listener.run())

        def run():
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(running)
            loop.close()

        (thread := threading.Thread(target=run, daemon=True)).start()
        self._stack.callback(thread.join)
        self._stack.callback(loop.call_soon_threadsafe, running.cancel)
        return self

    def token(self, name):
        """Return a token without adding a user or an admin, so the rules stay as they are."""
        accounts = self.calendar.accounts
        if not accounts.identify("api", self._tokens.get(name, "")):
            self._tokens[name] = accounts.add_token(name, "test").secret
        return self._tokens[name]

    def client(self, name=None):
        return self.api(name and self.token(name))

    def join(self, name, *, invited_by):
        """Create an account for the user, with PASSWORD."""
        accounts = self.calendar.accounts
        accounts.accept(accounts.invite(invited_by, User(name=name)).secret, PASSWORD)

    def setup_token(self):
        return self.calendar.accounts.setup_token()


class ServerProcess(_BaseServer):
    """`hive reserve serve --port 0`, with its watcher. By default it inherits the environment."""

    def __init__(self, env=None, *arguments, **options):
        super().__init__()
        self._command = [HIVE, "reserve", "serve", "--port", "0", *map(str, arguments)]
        self._options = {"env": env, "stdin": subprocess.DEVNULL} | options

    def __enter__(self):
        with ExitStack() as stack:
            log = stack.enter_context(tempfile.NamedTemporaryFile())
            self._log = Path(log.name)
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
            stack.enter_context(self.process)
            stack.callback(self.process.terminate)
            eventually(self._has_started, timeout=120)
            self._stack = stack.pop_all()
        self.url = re.search(r" at (http[^\s,]+)", self.output)[1]
        link = re.search(r"\S+/#/setup/\w+", self.output)
        self.setup_link = link and link[0]
        return self

    @property
    def output(self):
        return self._log.read_text()

    def setup_token(self):
        return self.setup_link.rpartition("/")[2]

    def _has_started(self):
        assert self.process.poll() is None, self.output
        return re.search("Watching |Standing by", self.output)
