"""A program that stops the sandbox node on which it runs."""

import os
from pathlib import Path

from hive.cluster.providers.local.node_environment import MARKER, NodeFolder
from hive.cluster.providers.local.processes import stop_nodes

if __name__ == "__main__":
    stop_nodes([NodeFolder(Path(os.environ[MARKER]))])
