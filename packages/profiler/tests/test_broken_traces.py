"""Traces with the damage that real recorders cause, and with random damage."""

import contextlib
import gzip
import json
import os
import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive.core import InputError
from hive.profiler import analyze, compare, protos, read
from hive.profiler.formats import json_chunks, planes, wire
from hive.profiler.report.text import report_lines, report_tables

FUZZ_ROUNDS = int(os.environ.get("HIVE_TEST_FUZZ_ROUNDS", "150"))
reusing_the_folder = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50
)


def event(name, ts, cat=b"kernel", args=b'"stream": 7'):
    return (
        b'\n  {\n    "ph": "X", "cat": "%b", "name": "%b", "pid": 0, "tid": 7,\n'
        b'    "ts": %b, "dur": 2,\n    "args": {\n      %b\n    }\n  }'
    ) % (cat, name, str(ts).encode(), args)


def kineto(*events, after=b'"traceName": "t.json"'):
    """Laid out as Kineto does it, which escapes nothing."""
    head = b'{\n  "distributedInfo": {"rank": 3},\n  "traceEvents": ['
    return head + b",".join(events) + b"\n  ],\n  " + after + b"\n}"


def report_of(content):
    Path("t").write_bytes(content)
    return analyze(read("t"), top=None)


def xspace(events=40):
    stats = ["step_num", "_r", "correlation_id", "bytes_allocated", "allocator_name"]
    stat_types = [{"key": n, "value": {"name": name.encode()}} for n, name in enumerate(stats, 1)]

    def plane(name, line, op, **values):
        stat = [{"type": stats.index(key) + 1, **value} for key, value in values.items()]
        line_events = [
            {"type": 1, "offset_ps": n * 10**7, "duration_ps": 2 * 10**6, "stats": stat}
            for n in range(1, events + 1)
        ]
        return protos.encode(
            "Plane",
            name=name,
            lines=[protos.encode("Line", name=line, timestamp_ns=5, events=line_events)],
            event_types=[{"key": 1, "value": {"name": op}}],
            stat_types=stat_types,
        )

    stat_of_1 = {"signed": 1}
    memory = {"bytes_allocated": {"signed": 4096}, "allocator_name": {"text": b"GPU_0_bfc"}}
    host = plane("/host:CPU", "python", b"train", step_num=stat_of_1, _r=stat_of_1, **memory)
    return protos.encode("Space", planes=[host, plane("/device:GPU:0", "Stream #1", b"gemm")])


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b'a"b', 'a"b'),
        (b'say "hi", {"x": [1', 'say "hi", {"x": [1'),
        (b"C:\\Users\\new\\train.py(3): f", "C:\\Users\\new\\train.py(3): f"),
        (b"dir\\", "dir\\"),
        (b"a\xff\x00\nb", "a\ufffd\0\nb"),
    ],
)
def test_an_unescaped_name_is_repaired(written, name, index):
    report = report_of(kineto(*(event(written if n == index else b"ok", n) for n in range(3))))
    assert {op.name: op.calls for op in report.top_ops} == {"ok": 2, name: 1}
    assert report.devices[0].rank == 3
    assert [text[-18:] for text in report.warnings] == [" were repaired: 1."]


@reusing_the_folder
@given(
    names=st.lists(st.text('"\\{[ a\x01', max_size=6), min_size=1, max_size=6),
    chunk=st.integers(1, 400),
)
def test_special_characters_in_names_lose_no_events(monkeypatch, names, chunk):
    monkeypatch.setattr(json_chunks, "CHUNK_BYTES", chunk)
    events = [event(name.encode(), 10 * n) for n, name in enumerate(names * 8)]
    (device,) = report_of(kineto(*events)).devices
    assert (device.rank, device.compute_us) == (3, 2 * len(events))


@pytest.mark.parametrize(
    "content",
    [
        kineto(event(b"a", 1, args=b'"memory bandwidth (GB/s)": inf'), event(b"b", 5)),
        kineto(event(b"a", 1, args=b'"Input Dims": [[1, 2], , "x]'), event(b"b", 5)),
        kineto(event(b"a", 1) + b"\0\0\xfe", event(b"b", 5)),
        kineto(event(b"a", 1), event(b"b", 5), after=b'"traceName": "C:\\Users\\t.json"'),
    ],
    ids=["infinity", "arguments", "between", "header"],
)
def test_other_invalid_json_is_repaired(content):
    report = report_of(content)
    assert (report.devices[0].rank, report.devices[0].compute_us) == (3, 4)
    assert "were repaired" in report.warnings[0]


def test_an_event_beyond_repair_is_skipped_and_the_rest_are_read():
    report = report_of(kineto(event(b"a", 1), event(b"b", "1x1"), event(b"c", 5)))
    assert [op.name for op in report.top_ops] == ["a", "c"]
    assert "beyond repair were left out: 1." in report.warnings[0]


def test_a_file_that_is_cut_anywhere_gives_its_whole_events():
    events = [event(b"gemm", 10 * n) for n in range(3)]
    content = kineto(*events)
    for size in range(content.index(events[1]), len(content), 3):
        report = report_of(content[:size])
        assert report.devices[0].events == sum(text in content[:size] for text in events)
        assert report.devices[0].rank == 3
        assert "cut off" in report.warnings[0]


def test_cut_off_gzip_is_read_as_far_as_it_goes():
    packed = gzip.compress(kineto(*(event(b"gemm", 10 * n) for n in range(1000))))
    report = report_of(packed[: len(packed) // 2])
    assert 300 < report.devices[0].events < 600
    assert "gzip data is cut off" in report.warnings[0]


def test_a_cut_off_xspace_is_read_as_far_as_it_goes():
    whole, cut = report_of(xspace()), report_of(xspace()[:-400])
    assert (whole.devices[0].events, whole.warnings) == (40, ())
    assert (whole.memory[0].device, whole.memory[0].allocated_bytes) == ("/device:GPU:0", 4096)
    assert (cut.steps, cut.top_ops[0].name) == (whole.steps, "unnamed op 1")
    assert 0 < cut.devices[0].events < 40
    assert "cut off" in cut.warnings[0]


@pytest.mark.parametrize("guess_from", [0, 10**9])
def test_an_xspace_reads_the_same_in_any_batches(monkeypatch, guess_from):
    expected = report_of(xspace())
    monkeypatch.setattr(planes, "_BATCH_BYTES", 100)
    monkeypatch.setattr(wire, "_MIN_BYTES_TO_GUESS", guess_from)
    assert report_of(xspace()) == expected


def test_kernels_without_their_launch_still_count():
    launch = event(b"cudaLaunchKernel", 1, b"cuda_runtime", b'"correlation": 1')
    kernels = [event(b"gemm", 10 * n, args=b'"correlation": %d' % n) for n in (1, 2, 3)]
    report = report_of(kineto(launch, *kernels))
    assert report.devices[0].compute_us == 6
    assert "lack their launch call were counted all the same: 2." in report.warnings[0]
    assert "launched kernels, but none was recorded" in report_of(kineto(launch)).warnings[0]


def test_absent_ranks_are_named(trace_file):
    for rank in (0, 2):
        job = {"rank": rank, "world_size": 6}
        trace_file(("kernel", "gemm", 1, 2), path=f"{rank}.json", distributedInfo=job)
    assert "no trace of 1, 3-5." in read(".").warnings[0]


def test_old_categories_fractions_and_repeated_steps_need_no_repair():
    report = report_of(
        kineto(
            event(b"gemm", "4203669603771.648", b"Kernel"),
            event(b"gemm", "4203669603773.649", b"Kernel"),
            event(b"ProfilerStep#1", 4203669603771, b"Operator"),
            event(b"ProfilerStep#1", 4203669603771, b"gpu_user_annotation"),
        )
    )
    assert (report.devices[0].idle_us, len(report.steps), report.warnings) == (0.001, 1, ())


JSON_SEED = kineto(
    *(event(b"ProfilerStep#%d" % n, 10 * n, b"user_annotation") for n in (1, 2)),
    *(event(name, 21, b"cpu_op") for name in (b"PjitFunction(f)", b"backend_compile")),
    event(b"enumerate(DataLoader)", 10, b"user_annotation"),
    event(b"gloo:all_reduce", 15, b"user_annotation"),
    event(b"cudaStreamSynchronize", 12, b"cuda_runtime", b'"correlation": 1'),
    event(b"[memory]", 12, args=b'"Device Id": 0, "Bytes": 8').replace(b'"X"', b'"i"'),
    event(b"ncclKernel", 18),
    event(b"gemm", 13, args=b'"correlation": 1'),
)
PATCHES = [b"e400", b"e14", b"9" * 30, b"-", b"0", b"null", b'"', b"]", b"}", b"\xff" * 9, b"\0"]


def mangled(content, rng):
    for _ in range(rng.randint(1, 4)):
        index, other = (rng.randrange(len(content) + 1) for _ in range(2))
        patch = rng.choice([rng.choice(PATCHES), rng.randbytes(1), content[other:][:80]])
        dropped = rng.choice([0, 1, len(patch), len(patch), len(patch), 50])
        content = content[:index] + patch + content[index + dropped :]
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "seed", [JSON_SEED, gzip.compress(JSON_SEED, mtime=0), xspace(5)], ids=["json", "gz", "xspace"]
)
def test_a_mangled_trace_gives_a_report_or_an_input_error(monkeypatch, seed):
    monkeypatch.setattr(wire, "_MIN_BYTES_TO_GUESS", 0)
    Path("whole").write_bytes(seed)
    whole = read("whole")
    for number in range(FUZZ_ROUNDS):
        Path("mangled").write_bytes(mangled(seed, random.Random(number)))
        with contextlib.suppress(InputError):
            profile = read("mangled")
            report = analyze(profile)
            assert all(0 <= device.idle_us <= device.span_us for device in report.devices)
            assert all(0 < finding.at_stake_pct <= 100 for finding in report.findings)
            json.dumps([*report_lines(report, 80), *report_tables(report)], default=str)
            if number % 10 == 0:
                analyze(read("whole", "mangled"))
                compare(whole, profile)
