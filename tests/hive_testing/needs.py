"""Checks for programs, modules and data. A missing one skips the test, or under CI fails it."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def need(condition, reason):
    if condition:
        return
    if os.environ.get("HIVE_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(path, f"{name} is not installed")
    return path


def module(name):
    need(importlib.util.find_spec(name), f"{name} is not installed; see `nox -s frameworks`")


def shared(relative):
    """Return a path under ../shared, which holds other projects' data outside the repository."""
    path = REPOSITORY.parent / "shared" / relative
    if not path.exists() and os.environ.get("HIVE_TEST_NO_SKIPS") == "except-shared":
        pytest.skip(f"../shared/{relative} is missing")
    need(path.exists(), f"../shared/{relative} is missing")
    return path
