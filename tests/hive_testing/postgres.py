"""A PostgreSQL server of its own, reached through a socket in a private folder."""

import itertools
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hive_testing import needs

_SCHEMA_PLACEHOLDER = "<schema>."


def programs():
    """Return the folder of the newest server's programs, which Debian keeps out of the path."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    needs.need(initdb, "PostgreSQL is not installed")
    return Path(initdb).resolve().parent


def _schema_of(url):
    return url.rpartition("search_path%3D")[2]


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Postgres:
    def __init__(self, *settings):
        self._programs = programs()
        self._names = (f"test{number}" for number in itertools.count())
        # Not under pytest's folder, which only its owner can enter, and which is long for a socket.
        self._folder = Path(tempfile.mkdtemp(prefix="hive-pg-", dir="/tmp"))
        self._process_options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._process_options |= {
                "user": nobody.pw_uid,
                "group": nobody.pw_gid,
                "extra_groups": [],
            }
        initdb = [self._programs / "initdb", "-D", "data", "-U", "hive", "-A", "trust", "--no-sync"]
        subprocess.run([*initdb, "-E", "UTF8", "--locale=C"], check=True, **self._process_options)
        self._settings = ["listen_addresses=", "log_min_messages=fatal", *settings]
        self.start()

    def start(self):
        options = [word for setting in self._settings for word in ("-c", setting)]
        command = [self._programs / "postgres", "-D", "data", "-k", self._folder, *options]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._process_options)
        ready = [self._programs / "pg_isready", "-q", "-h", self._folder, "-d", "postgres"]
        while subprocess.call(ready):
            assert self._server.poll() is None, "PostgreSQL did not start"
            time.sleep(0.05)

    def stop(self):
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    @contextmanager
    def frozen(self):
        """Stop all its processes for the block. Their sockets still take connections and data."""
        (server := psutil.Process(self._server.pid)).suspend()
        processes = [server, *server.children()]
        try:
            _signal(processes, signal.SIGSTOP)
            yield
        finally:
            _signal(processes, signal.SIGCONT)

    @property
    def socket(self):
        return self._folder / ".s.PGSQL.5432"

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name, user="hive"):
        return f"postgresql://{user}@/{name}?host={self._folder}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def dump(self, url):
        """Return the SQL that rebuilds a schema from `create`, with its tables and their rows."""
        schema = _schema_of(url)
        options = ["--inserts", "--no-owner", f"--schema={schema}", self.url("postgres")]
        script = subprocess.check_output([self._programs / "pg_dump", *options], text=True)
        # Lines with a backslash are commands for psql.
        script = re.sub(r"(?m)^(\\|CREATE SCHEMA ).*$", "", script)
        return script.replace(f"{schema}.", _SCHEMA_PLACEHOLDER)

    def fill_if_empty(self, url, script):
        """Run a script from `dump` in a schema from `create`, unless that has tables already."""
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            tables = connection.execute("SELECT FROM pg_tables WHERE schemaname = current_schema()")
            if not tables.rowcount:
                connection.execute(script.replace(_SCHEMA_PLACEHOLDER, f"{_schema_of(url)}."))

    def create(self):
        """Return the URL of a new, empty schema, which is far quicker to make than a database."""
        self.execute(f"CREATE SCHEMA {(name := next(self._names))}")
        return f"{self.url('postgres')}&options=-csearch_path%3D{name}"
