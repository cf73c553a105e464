"""The watcher of `--then stop` never stops a node whose rank may still be running."""

import subprocess
from importlib import resources

import pytest

# Its first look at the busy node gets no answer, as when that node's sshd is starved for a while.
FLAKY_NETWORK = """
silence_limit=0
on() {
    case $2 in
        *shutdown*) echo "$1" ;;
        *) [ "$1" = idle ] || { [ -e asked ] && return "$LATER"; touch asked; return 255; } ;;
    esac
}
watch shutdown 'idle busy' idle run busy run
"""


@pytest.mark.parametrize(("later", "stopped"), [(1, {"idle"}), (0, {"idle", "busy"})])
def test_a_silent_node_that_answers_again_is_stopped_only_if_its_rank_has_ended(later, stopped):
    script = (resources.files("hive.cluster") / "autostop.sh").read_text()
    output = subprocess.check_output(
        ["sh", "-c", f"LATER={later}\n{script}{FLAKY_NETWORK}"], text=True
    )
    assert set(output.split()) == stopped
