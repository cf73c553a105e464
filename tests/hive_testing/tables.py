"""Writes small data files, and reads them as `hive ml` does."""

import json
import shlex
from pathlib import Path

from typer.testing import CliRunner

from hive.ml.cli import app
from hive.ml.io.columns.selection import Choice
from hive.ml.io.dataset import Dataset
from hive.ml.io.files import find_files
from hive.ml.io.formats.csv.layout import Hints
from hive.ml.io.read_plan import lay_out


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(*patterns, missing="error", targets=None, **choice):
    beside = targets and find_files([targets])[0]
    return Dataset(lay_out(find_files(patterns), Choice(**choice), Hints(), beside), missing)


def kept(data, name):
    parts = data.fetch(lambda part, _start: part.kept[name].to_pylist())
    return [cell for part in parts for cell in part]


def ml(line):
    """Run a `hive ml` command in this process, and return its JSON if it prints that."""
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in line else done
