"""Measures what the idle profiling hook adds to a PyTorch step. Needs PyTorch.

Two processes can differ by more than 1% for no reason, so one process measures both: it takes turns
between blocks of steps with the hook, and blocks with its thread parked and its step counter taken
out. The model is small, which makes the hook's share as large as it gets.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_PCT = 1.0
HIVE = str(Path(sys.executable).with_name("hive"))

JOB = """
import json, sys, threading, time
import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
optimizer, x = torch.optim.SGD(model.parameters(), lr=0), torch.rand(64, 256)

hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
hive_hooks = dict(hooks)
assert len(hive_hooks) == 1, "This run has no hook."
Watcher, awake = sys.modules["_hive_hook"].Watcher, threading.Event()
poll = Watcher._read_requests
Watcher._read_requests = lambda self: awake.wait() and poll(self)

def block(hooked):
    hooks.update(hive_hooks) if hooked else hooks.clear()
    awake.set() if hooked else awake.clear()
    began = time.perf_counter()
    for _ in range(20):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    return (time.perf_counter() - began) / 20

block(True)
rounds, end = [], time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    first, second, third, fourth = map(block, (False, True, True, False))
    rounds.append([(first + fourth) / 2, (second + third) / 2])
awake.set()
print(json.dumps(rounds))
"""


def measure(seconds: float) -> list[list[float]]:
    """Return the seconds per step in each round, without the hook and with it."""
    with tempfile.TemporaryDirectory() as home:
        command = [HIVE, "cluster", "run", "--", sys.executable, "-c", JOB, str(seconds)]
        env = os.environ | {"HIVE_HOME": home}
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
    return list(json.loads(done.stdout))


def main() -> int:
    """Print the overhead, and return 1 if it misses the target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    rounds = measure(parser.parse_args().seconds)
    bare, hooked = map(statistics.fmean, zip(*rounds, strict=True))
    differences = [with_hook - without for without, with_hook in rounds]
    error_pct = 100 * statistics.stdev(differences) / len(rounds) ** 0.5 / bare
    added_pct = 100 * (hooked / bare - 1)
    print(f"step without the hook: {bare * 1e6:.1f} us\nstep with it: {hooked * 1e6:.1f} us")
    print(
        f"added: {added_pct:.2f}%, with a standard error of {error_pct:.2f} "
        f"over {len(rounds)} rounds (target: under {TARGET_PCT:g}%)"
    )
    return 0 if added_pct < TARGET_PCT else 1


if __name__ == "__main__":
    sys.exit(main())
