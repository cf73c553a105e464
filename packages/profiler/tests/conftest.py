import gzip
import json
from pathlib import Path

import pytest


@pytest.fixture
def trace_file(tmp_path):
    """Writes Kineto JSON from events given as (category, name, start, duration[, thread])."""

    def event(cat, name, ts, dur, tid=1):
        return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": ts, "dur": dur}

    def write(*events, path="trace.json", **header):
        file = Path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        data = json.dumps({"traceEvents": [event(*e) for e in events], **header}).encode()
        file.write_bytes(gzip.compress(data) if file.suffix == ".gz" else data)
        return file

    return write
