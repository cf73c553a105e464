"""Run on a sandbox node, it stops that node."""

import os
from pathlib import Path

from hive.cluster.providers.local.node_environment import MARKER, NodeFolder
from hive.cluster.providers.local.processes import end_everything

if __name__ == "__main__":
    end_everything([NodeFolder(Path(os.environ[MARKER]))])
