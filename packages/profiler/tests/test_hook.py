"""The hook on its own, installed as the launcher does it. HIVE_TEST_PYTHONS adds interpreters."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hive.core import Program
from hive.profiler import analyze, read
from hive.profiler.captures import injection
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.samples import convert_sample_logs
from hive_testing.processes import eventually

pytestmark = pytest.mark.integration

PYTHONS = [sys.executable, *os.environ.get("HIVE_TEST_PYTHONS", "").split()]
WORK = """
import os, sys, time
def work():
    for _ in range(30):
        time.sleep(0.01)
"""


class HookedRun:
    def __init__(self, python, folder, *, whole=True):
        program = Program("python")
        prepared = injection.prepare_launch(
            injection.with_whole_run_request(program, CaptureOptions()) if whole else program
        )
        for name, content in prepared.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        self.python, self.folder = python, folder
        self.path = f"{folder / prepared.prepend['PYTHONPATH']}:{os.environ['PYTHONPATH']}"

    def start(self, script, *flags, **env):
        env = {**os.environ, "HIVE_RUN_DIR": str(self.folder), "PYTHONPATH": self.path, **env}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [self.python, *flags, "-c", WORK + script], env=env, text=True, **pipes
        )

    def __call__(self, script, *flags, **env):
        process = self.start(script, *flags, **env)
        stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode, stderr) == (0, "")
        return stdout.strip()

    def logs(self):
        return sorted(self.folder.glob("profile/captures/*/*.samples"))

    def report(self):
        convert_sample_logs(self.logs(), Path("trace.json.gz"), rank=0)
        return analyze(read("trace.json.gz"), top=1000)

    def functions(self):
        return [op.name.partition(" (")[0] for op in self.report().host_ops]


@pytest.fixture(params=PYTHONS, ids=lambda python: Path(python).name)
def python(request):
    return request.param


@pytest.fixture
def run(python, tmp_path):
    return HookedRun(python, tmp_path / ("a long name " * 20) / "run")


def test_the_hook_is_small_and_parses_as_python_3_8():
    files = injection.prepare_launch(Program("true")).files
    assert sum(map(len, files.values())) < 40_000
    for name, content in files.items():
        assert ast.parse(content, name, feature_version=(3, 8)).body


def test_samples_name_the_function_and_not_the_hook(run):
    run("work()")
    assert {"work", "<module>"} <= set(run.functions())
    assert not [op for op in run.report().host_ops if "sampler" in op.name]


def test_an_idle_hook_changes_no_modules_paths_or_signals(python, tmp_path):
    run = HookedRun(python, tmp_path / "run", whole=False)
    script = """
modules = set(sys.modules) - {*sys.builtin_module_names, "__future__"}
modules = [name for name in modules if not name.startswith("_hive_hook")]
import signal, threading
print(sorted(modules), sys.path, threading.active_count())
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.set_wakeup_fd(-1))
"""
    assert run(script) == run(script, PYTHONPATH=os.environ["PYTHONPATH"])
    assert run.logs() == []


def test_the_jobs_own_sitecustomize_still_runs(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine'); VALUE = 7")
    path = run.path.replace(":", f":{tmp_path}:", 1)
    script = "import sitecustomize; print(sitecustomize.VALUE)"
    assert run(script, PYTHONPATH=path).split() == ["mine", "7"]


def test_a_job_without_a_sitecustomize_prints_no_error(run):
    assert run("print('ok')", PYTHONPATH=run.path.partition(":")[0]) == "ok"
    assert len(run.logs()) == 1


def test_forks_and_subprocesses_are_sampled_without_a_warning(run):
    script = """
import subprocess
def in_child():
    work()
if os.fork() == 0:
    in_child()
    sys.exit()
assert os.wait()[1] == 0
subprocess.run([sys.executable, "-c", "pass"], check=True)
"""
    run(script, "-W", "always")
    assert len(run.logs()) == 3
    assert "in_child" in run.functions()


def test_a_job_with_a_subinterpreter_is_unharmed(run):
    script = """
module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
other = module.create()
module.run_string(other, "import time; time.sleep(0.1)")
module.destroy(other)
work()
"""
    run(script)
    assert "work" in run.functions()


def test_a_signal_that_the_job_waits_for_reaches_it(run):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
work()
print(int(signal.sigwait([signal.SIGTERM])))
"""
    assert run(script) == str(signal.SIGTERM.value)


@pytest.mark.parametrize("flag", ["-E", "-I", "-S"])
def test_an_isolated_python_runs_unsampled(run, flag):
    assert run("print('ok')", flag) == "ok"
    assert run.logs() == []


def test_a_variable_switches_the_hook_off(run):
    run("work()", HIVE_PROFILE__HOOK="false")
    assert run.logs() == []


def test_a_nested_run_is_sampled_into_its_own_folder_only(run, python, tmp_path):
    inner = HookedRun(python, tmp_path / "inner")
    inner("work()", PYTHONPATH=f"{inner.path.partition(':')[0]}:{run.path}")
    assert (len(inner.logs()), len(run.logs())) == (1, 0)


def test_the_job_survives_the_removal_of_its_run_folder(run):
    assert run("import shutil; shutil.rmtree(os.environ['HIVE_RUN_DIR'], True); work(); print(1)")


@pytest.mark.parametrize(
    "text",
    [
        "\0 = = nonsense",
        injection.live_request(CaptureOptions()) + " start=1",
        injection.live_request(CaptureOptions()).replace("version=1", "version=2")
        + " start=launch",
    ],
    ids=["garbled", "expired", "newer"],
)
def test_a_request_that_does_not_apply_is_ignored(run, text):
    (run.folder / "profile/captures/whole-run/request").write_text(text)
    run("work()")
    assert run.logs() == []


def test_a_framework_that_is_not_understood_is_imported_as_usual_and_sampled(run):
    Path("torch.py").write_text("VALUE = 7")
    script = "import importlib, torch; importlib.reload(torch); work(); print(torch.VALUE)"
    assert run(script) == "7"
    assert "work" in run.functions()


def test_a_framework_that_fails_to_import_fails_as_usual(run):
    Path("torch.py").write_text("raise ImportError('no libcuda')")
    assert run("try: import torch\nexcept ImportError as error: print(error)") == "no libcuda"


def test_a_pending_call_runs_on_the_main_thread_and_lets_an_interrupt_through(run):
    script = """
import threading
from _hive_hook.pending_call import PendingCall
def interrupt():
    print(threading.current_thread().name)
    raise KeyboardInterrupt
call = PendingCall(interrupt)
for send in (threading.Thread(target=call.send).start, call.Token):
    try:
        send()
        while True: time.sleep(0.01)
    except KeyboardInterrupt:
        print("interrupted")
"""
    assert run(script).split() == ["MainThread", "interrupted"] * 2


def test_samples_survive_a_kill(run):
    with run.start("while True: work()") as process:
        try:
            eventually(lambda: any(b"work" in log.read_bytes() for log in run.logs()))
        finally:
            process.kill()
    assert "work" in run.functions()


def test_threads_that_only_wait_are_left_out(run):
    script = """
import threading
parked = threading.Event()
threading.Thread(target=parked.wait, daemon=True).start()
def busy_thread():
    work()
threading.Thread(target=busy_thread).start()
work(); work(); work()
"""
    run(script)
    ops = {
        op.name.partition(" (")[0].rpartition(".")[2]: op.total_us for op in run.report().top_ops
    }
    assert ops["busy_thread"] > ops.get("wait", 0)


def test_a_full_log_ends_sampling_with_a_warning(run):
    run("sys.modules['_hive_hook.sampler'].MAX_BYTES = 1; work()")
    assert "filled its log" in run.report().warnings[0]


def test_a_sample_stands_for_the_time_before_it(tmp_path):
    lines = [
        "hive-samples 1 42 7",
        "t 100",
        "f main /home/me/train.py 1",
        "f step /env/lib/python3.9/site-packages/lib/step.py 5",
        "s 7 0",
        "t 110",
        "s 7 0,1",
        "t 500",
        "t 51",
    ]
    (tmp_path / "log").write_text("\n".join(lines).replace(" ", "\t").replace(",", " "))
    convert_sample_logs([tmp_path / "log"], tmp_path / "trace.json.gz", rank=0)
    ops = analyze(read("trace.json.gz")).host_ops
    assert [(op.name, op.total_us, op.self_us, op.calls) for op in ops] == [
        ("step (lib/step.py:5)", 390, 390, None),
        ("main (train.py:1)", 400, 10, None),
    ]
