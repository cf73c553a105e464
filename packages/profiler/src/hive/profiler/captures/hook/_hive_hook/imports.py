"""Acts once the job has imported a framework. The hook never imports one itself."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class AfterImport:
    """A `sys.meta_path` entry that runs an action after another finder's module loads."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Find a watched module with the other finders, and wrap its loader."""
        # While it is taken out, another finder that asks all the rest cannot recurse into us.
        action = self.actions.pop(name, None)
        if not action:
            return None
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.actions[name] = action
        if spec and getattr(spec.loader, "name", None) == name:  # It loads no other module.
            _after_loading(spec.loader, action)
        return spec


def _after_loading(loader: Any, action: Callable[[Any], None]) -> None:
    load = loader.exec_module

    def exec_module(module: Any) -> None:
        vars(loader).pop("exec_module", None)
        load(module)
        try:
            action(module)
        except Exception:  # noqa: BLE001 - a framework that we do not understand is only sampled
            return

    loader.exec_module = exec_module


def publish_fact(folder: str, fact: object) -> None:
    """Write a value for the client to a file named after this process's id."""
    try:
        os.makedirs(folder, exist_ok=True)  # noqa: PTH103
        with open(f"{folder}/{os.getpid()}", "w") as file:  # noqa: PTH123
            file.write(f"{fact}\n")
    except OSError:
        return


def publish_port(profiler: Any, folder: str) -> None:
    """Note where JAX's profiler server listens. Trying the job's ports could upset NCCL's."""
    import functools

    start, stop = profiler.start_server, profiler.stop_server

    @functools.wraps(start)
    def start_server(port: int, *args: Any, **kwargs: Any) -> Any:
        server = start(port, *args, **kwargs)
        publish_fact(folder, port)
        return server

    @functools.wraps(stop)
    def stop_server() -> None:
        stop()
        publish_fact(folder, "")

    profiler.start_server, profiler.stop_server = start_server, stop_server
