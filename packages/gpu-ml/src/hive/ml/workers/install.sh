# Makes the virtual environment $venv in the home folder, with Python $version and $pins.
# shellcheck shell=sh disable=SC2154,SC2086

fail() {
    echo "$1" >&2
    exit 1
}

find_python() {
    case $given in \~/*) given=$HOME/${given#??} ;; esac
    for python in "$given" "python$version" python3 python; do
        found=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
        [ "$found" != "$version" ] || return 0
    done
    return 1
}

# CuPy has a wheel for each major version of CUDA, and the driver says which it can run.
choose_cupy() {
    case " $with_cuda " in *" $HIVE_NODE "*) ;; *) return ;; esac
    case $(nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p') in
    12) cupy='cupy-cuda12x[ctk]' ;;
    1[3-9]) cupy='cupy-cuda13x[ctk]' ;;
    *) fail "Its driver runs neither CUDA 12 nor CUDA 13. Upgrade the driver." ;;
    esac
}

set -f
venv=$HOME/$venv cupy=
choose_cupy
mkdir -p "${venv%/*}" || exit
# Nodes may share their home folder.
exec 9>"$venv.lock"
! command -v flock >/dev/null || flock 9

if command -v uv >/dev/null; then
    find_python || python=$version
    uv venv --quiet --allow-existing --python "$python" "$venv" &&
        uv pip install --quiet --only-binary :all: --python "$venv/bin/python" $pins $cupy
else
    find_python || fail "It has no Python $version. Install that, or uv, which can fetch it."
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv" >&2 ||
        fail "$python cannot make a virtual environment. Install python3-venv, or uv."
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
        $pins $cupy
fi
