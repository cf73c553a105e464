from pathlib import Path

import pytest

from hive_testing.processes import HIVE
from hive_testing.quickstart import check_quickstart

pytestmark = pytest.mark.integration


def test_the_quickstart_does_the_whole_job_and_leaves_nothing_behind(tmp_path):
    check_quickstart(tmp_path, Path(HIVE).parent)
