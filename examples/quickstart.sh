#!/bin/sh
# A tour of hive on simulated GPUs. It needs no root, GPU or cloud account, and leaves nothing behind.
set -eu

# `python` below is the one that hive is installed in, which has scikit-learn.
PATH=$(dirname "$(realpath "$(command -v hive)")"):$PATH

# All that hive keeps goes into one scratch folder, apart from your own config and bookings.
HIVE_HOME=$(mktemp -d)
export HIVE_HOME HIVE_SYSTEM_CONFIG=/dev/null CUPY_CACHE_DIR="$HIVE_HOME/cupy"
cd "$HIVE_HOME"
trap '{ set +x; } 2>/dev/null; hive cluster down sandbox --yes >/dev/null 2>&1 || :; rm -rf "$HIVE_HOME"' EXIT
trap 'exit 130' INT TERM
PS4='
$ '
set -x

# Start two SSH nodes on this machine, each with four simulated GPUs.
hive cluster up
hive nodes --probe --on @sandbox

# Book the GPUs of one node, and run a command there.
hive reserve 4 --for 1h --on sandbox-0 --title quickstart
hive cluster run --on booking:1 -- nvidia-smi -L

# A second request for them is refused.
if hive reserve 2 --for 30m --on sandbox-0; then exit 1; fi

# Book one more GPU, and fit a model on scikit-learn's digits there.
python -c "from sklearn.datasets import load_digits
load_digits(as_frame=True).data.to_csv('digits.csv', index=False)"
hive reserve 1 --for 10m --on sandbox-1
hive ml fit kmeans digits.csv --set n_clusters=10 -o model.npz --on booking:2

# Profile a run, and see where its time went.
cat >train.py <<'END'
import time

def load_batch():
    time.sleep(0.03)

def train_step():
    return sum(n * n for n in range(100_000))

for step in range(30):
    load_batch()
    train_step()
END
hive profile run --on booking:1 --cwd "$PWD" --logdir runs -- python train.py
hive profile report runs --top 5

hive reserve list --all
hive reserve cancel 1
hive cluster down sandbox --yes
