"""Writes small data files, and reads them as `hive ml` does."""

import json
import shlex
from pathlib import Path

from typer.testing import CliRunner

from hive.ml.cli import app
from hive.ml.io.columns.selection import ColumnRequest
from hive.ml.io.dataset import FileDataset
from hive.ml.io.files import find_files
from hive.ml.io.formats.csv.layout import CsvOptions
from hive.ml.io.read_plan import plan_read


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(*patterns, missing="error", targets=None, **request):
    target_file = targets and find_files([targets])[0]
    return FileDataset(
        plan_read(find_files(patterns), ColumnRequest(**request), CsvOptions(), target_file),
        missing,
    )


def kept(data, name):
    parts = data.fetch(lambda part, _start: part.kept[name].to_pylist())
    return [cell for part in parts for cell in part]


def ml(line):
    """Run a `hive ml` command in this process, and return its JSON if it prints that."""
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in line else result
