import gzip
import json
import os
import tempfile
from pathlib import Path

import fsspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive.core import InputError
from hive.profiler import analyze, object_storage, protos, read
from hive.profiler.formats import builder, file_reader, json_chunks

KERNEL = ("kernel", "gemm", 10, 5)
AWKWARD = 'a"b\\ }, {"ph": "X"}] é \\'
reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def totals(*paths):
    return {op.name: op.total_us for op in analyze(read(*paths)).top_ops}


def xspace(plane, line, *ops):
    """Ops are (name, start, duration), in microseconds."""
    events = [
        {"type": key, "offset_ps": start * 10**6, "duration_ps": duration * 10**6}
        for key, (_, start, duration) in enumerate(ops)
    ]
    types = [{"key": key, "value": {"name": op[0].encode()}} for key, op in enumerate(ops)]
    lines = [protos.encode("Line", name=line, events=events)]
    planes = [protos.encode("Plane", name=plane, lines=lines, event_types=types)]
    return protos.encode("Space", planes=planes)


GPU_XSPACE = xspace("/device:GPU:0", "Stream #1", ("gemm", 10, 5))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("cp1252"),
        lambda text: f"\n\n{text}\n".replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
        lambda text: text.replace('"ts": 10', '"ts": "10"').encode(),
    ],
    ids=[
        "gzip",
        "bom",
        "utf-16",
        "no-bom",
        "utf-32",
        "cp1252",
        "crlf",
        "bare-list",
        "quoted-number",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(trace_file, save):
    document = json.loads(trace_file(KERNEL, ("cpu_op", "é", 1, 1)).read_text())
    Path("saved").write_bytes(save(json.dumps(document, indent=2, ensure_ascii=False)))
    assert totals("saved") == {"gemm": 5}


@reusing_the_folder
@given(
    names=st.lists(
        st.text('{}[]",:\\ a\n', max_size=8) | st.just(AWKWARD), unique=True, max_size=6
    ),
    chunk=st.integers(1, 200),
    indent=st.sampled_from([None, 1]),
)
def test_a_chunk_may_end_anywhere(monkeypatch, names, chunk, indent):
    monkeypatch.setattr(json_chunks, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(file_reader, "_HEAD_BYTES", 16)
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "ts": 1, "dur": 2, "args": {"a": [{}, {}]}}
        for name in names
    ]
    document = {"x": {"traceEvents": [1]}, "traceEvents": events, "distributedInfo": {"rank": 3}}
    Path("t.json").write_text(json.dumps(document, indent=indent))
    assert totals("t.json") == dict.fromkeys(names, 2)
    assert read("t.json").traces[0].rank == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"step,loss\n1,0.5\n", "not a trace"),
        (b"\nsome notes\n", "is not a trace"),
        (b'{"lr": 0.1}', "without a list of traceEvents"),
        (b'[{"label": 1}]', "without trace events"),
        (b'{"traceEvents": [{"ph": "X"}, {"ph"', "cut off"),
        (b'{"traceEvents": [{"ts": []}]}', "holds no whole event"),
        (b'{"traceEvents": [{"args": ' + b"[" * 101 + b"]" * 101 + b"}]}", "limit of 100 levels"),
        (b'{"traceEvents": [{"args": ' + b"[" * 10**5, "deeper than the limit"),
        (b'{"traceEvents": [], "hiveSampled": {"version": 2}}', "newer hive"),
        (gzip.compress(b'{"traceEvents": []}')[:12], "gzip data is cut off"),
        (GPU_XSPACE[:24], "cut off or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(content, cause):
    Path("bad").write_bytes(content)
    with pytest.raises(InputError, match=f"^Cannot read bad: .*{cause}"):
        read("bad")


@pytest.mark.parametrize("field", [{}, {"version": 1, "warnings": 7}])
def test_a_damaged_sampler_header_gives_a_warning_and_keeps_the_rank(trace_file, field):
    (trace,) = read(trace_file(KERNEL, hiveSampled=field, distributedInfo={"rank": 3})).traces
    assert (trace.rank, trace.warnings) == (3, ("Its hiveSampled field is damaged.",))


def test_a_missing_file_and_an_empty_folder_are_errors():
    with pytest.raises(InputError, match="Cannot read nowhere: No such file"):
        read("nowhere")
    with pytest.raises(InputError, match="no trace in"):
        read(".")


@pytest.fixture
def bucket(tmp_path):
    """The URL of a folder in fsspec's memory, and a function that fills it."""
    url = f"memory://{tmp_path.name}"

    def put(files):
        for name, data in files.items():
            fsspec.filesystem("memory").pipe_file(f"{url}/{name}", data)

    return url, put


def test_of_a_bucket_only_the_newest_capture_is_fetched_and_no_copy_stays(
    bucket, monkeypatch, tmp_path
):
    (url, put), new = bucket, "plugins/profile/2026_01_02_00_00_00"
    prices = b'{"version": 1, "gpu_hourly_prices": {"a.xplane.pb": 2}}'
    wanted = {
        f"{new}/.prices.json": prices,
        f"{new}/a.xplane.pb": GPU_XSPACE,
        f"{new}/b.json": b"x",
    }
    put(wanted | {f"{new}/../../../../out.json": b"{}", f"{new}/weights.pt": b""})
    put({"plugins/profile/2026_01_01_00_00_00/a.xplane.pb": GPU_XSPACE})
    fetched, download = [], object_storage.download
    monkeypatch.setattr(
        object_storage, "download", lambda *to: fetched.append(to[0]) or download(*to)
    )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    profile = read(f"{url}/")
    (trace,) = profile.traces
    assert sorted(fetched) == [f"{url}/{name}" for name in wanted]
    assert (trace.file, trace.gpu_hourly_price) == (Path(url, new, "a.xplane.pb"), 2)
    assert profile.warnings == (
        f"Of 2 captures, only the newest was read: {url}/{new}",
        f"Cannot read {url}/{new}/b.json: it is not a trace. It was skipped.",
    )
    assert read(trace.file).traces[0].names == trace.names
    assert list(tmp_path.iterdir()) == []


def test_errors_name_the_url(bucket):
    url, put = bucket
    put({"notes": b"no trace"})
    with pytest.raises(InputError, match=f"Cannot read {url}/notes: it is not a trace"):
        read(f"{url}/notes")
    with pytest.raises(InputError, match=f"There is no trace in {url}/typo"):
        read(f"{url}/typo")
    with pytest.raises(InputError, match="s4:// is not a known kind"):
        read("s4://bucket/runs")


def test_a_huge_file_is_refused_unread():
    Path("huge").write_bytes(GPU_XSPACE)
    os.truncate("huge", file_reader.MAX_XSPACE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read("huge")


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (file_reader, "MAX_JSON_BYTES"),
        (file_reader, "MAX_BYTES_AT_ANY_GROWTH"),
        (json_chunks, "MAX_PIECE_BYTES"),
        (builder, "MAX_EVENTS"),
    ],
)
def test_a_small_file_cannot_unpack_past_a_limit(trace_file, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5000)
    file = trace_file(*[KERNEL] * 5001, path="bomb.json.gz", padding=" " * 20_000)
    assert file.stat().st_size < 5000
    with pytest.raises(InputError, match="the limit of"):
        read(file)


def test_events_that_take_no_time_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(builder, "MAX_EVENTS", 100)
    Path("marks").write_text(json.dumps({"traceEvents": [{"ph": "i"}] * 101}))
    with pytest.raises(InputError, match="the limit of 100 events"):
        read("marks")


def test_events_without_a_valid_time_are_left_out_with_a_warning(trace_file):
    now = 1_700_000_000_000_000
    lost, backwards, absurd = (
        ("kernel", "a", 0, 1),
        ("kernel", "b", now, -1),
        ("kernel", "c", 1e300, 1),
    )
    report = analyze(read(trace_file(("kernel", "gemm", now, 5), lost, backwards, absurd)))
    assert report.devices[0].span_us == 5
    assert report.warnings == (
        "trace.json: Events without a valid time were left out: 2.",
        "trace.json: Events with the timestamp 0 were left out: 1.",
    )


def test_other_files_in_a_folder_are_skipped_with_a_warning(trace_file):
    trace_file(KERNEL, path="runs/a/rank0.json.gz")
    Path("runs/config.json").write_text('{"lr": 0.1}')
    Path("runs/._rank0.json.gz").write_bytes(b"\0\5\26\7")
    (warning,) = analyze(read("runs")).warnings
    assert "config.json" in warning
    assert totals("runs", "runs/a/rank0.json.gz") == {"gemm": 5}


def test_two_runs_in_one_folder_get_a_warning(trace_file):
    for path in ("runs/a/1.json", "runs/a/2.json", "runs/b/1.json"):
        trace_file(KERNEL, path=path, distributedInfo={"rank": 0})
    assert read("runs/a").warnings == ()
    assert "both of rank 0, and were added up" in read("runs").warnings[0]


def test_only_the_newest_capture_of_a_logdir_is_read(trace_file):
    old = trace_file(("kernel", "old", 1, 1), path="runs/plugins/profile/z/host.json")
    trace_file(KERNEL, path="runs/plugins/profile/a/host.json")
    os.utime(old, (0, 0))
    assert totals("runs") == {"gemm": 5}
    assert "only the newest" in read("runs").warnings[0]
    assert totals(old.parent) == {"old": 1}


def test_xspaces_are_ranked_by_name_and_their_json_copies_ignored(trace_file):
    trace_file(KERNEL, path="runs/node-2.trace.json.gz")
    trace_file(KERNEL, path="runs/perfetto_trace.json.gz")
    Path("runs/node-2.xplane.pb").write_bytes(GPU_XSPACE)
    Path("runs/node-10.xplane.pb.gz").write_bytes(gzip.compress(GPU_XSPACE))
    assert [(device.rank, device.file.name) for device in analyze(read("runs")).devices] == [
        (0, "node-2.xplane.pb"),
        (1, "node-10.xplane.pb.gz"),
    ]


def test_a_tpu_loop_is_not_compute_that_hides_the_communication_in_it():
    ops = ("while", 0, 10), ("fusion", 0, 4), ("all-reduce", 5, 5)
    Path("tpu").write_bytes(xspace("/device:TPU:0", "XLA Ops", *ops))
    (device,) = analyze(read("tpu")).devices
    assert (device.compute_us, device.comm_us, device.idle_us, device.overlap_pct) == (
        4,
        5,
        0,
        None,
    )


@pytest.mark.parametrize(("wait", "stakes"), [(40, [("input-bound", 40)]), (2, [])])
def test_a_tpu_that_waits_in_its_infeed_is_input_bound(wait, stakes):
    ops = ("while", 0, 100), ("infeed.1", 0, wait), ("fusion", wait, 100 - wait)
    Path("tpu").write_bytes(xspace("/device:TPU:0", "XLA Ops", *ops))
    assert [
        (finding.code, finding.at_stake_us) for finding in analyze(read("tpu")).findings
    ] == stakes
