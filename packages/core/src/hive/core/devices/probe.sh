# Prints one section for each thing asked, as it is learnt, so that a tool which hangs loses only
# what comes after it. A section is "\036NAME", its output, and "\036=STATUS".
# shellcheck disable=SC2317,SC2329 # Most functions are called through `section`.

PATH=$PATH:/opt/rocm/bin:/usr/lib/wsl/lib
export LC_ALL=C
newline='
'
pids=

# section NAME COMMAND...: also leaves the output in $out, and returns the status.
section() {
    printf '\036%s\n' "$1"
    shift
    out=$("$@" 2>&1)
    status=$?
    printf '%s\n\036=%s\n' "$out" $status
    return $status
}

has() { command -v "$1" >/dev/null; }

host() {
    echo "login $(id -un)"
    echo "cpus $(getconf _NPROCESSORS_ONLN)"
    if [ -d /proc/self ]; then
        read -r value </proc/sys/kernel/random/boot_id && echo "boot $value"
        read -r value _ </proc/loadavg && echo "load $value"
        grep -E '^Mem(Total|Available):' /proc/meminfo
    else
        echo "MemTotal: $(($(sysctl -n hw.memsize) / 1024))"
    fi
    df -Pk . | sed -n '2s/^/disk /p'
}

# Utilisation comes last, where `nvidia` looks for the N/A that MIG gives.
nvidia_gpus() {
    fields=index,uuid,pci.bus_id,name,memory.total,memory.used,temperature.gpu,power.draw
    nvidia-smi "$@" --query-gpu="$fields,utilization.gpu" --format=csv,noheader,nounits
}

nvidia_apps() {
    section "nvidia-apps ${2-}" nvidia-smi "$@" \
        --query-compute-apps=gpu_uuid,pid,used_gpu_memory --format=csv,noheader,nounits
    pids="$pids $(echo "$out" | awk -F ', *' '$2 ~ /^[0-9]+$/ { print $2 }')"
}

lost() {
    case $out in *"Unable to determine the device handle"* | *"GPU is lost"*) return 0 ;; esac
    return 1
}

nvidia() {
    section nvidia-gpus nvidia_gpus
    gpus=$out
    if lost; then
        # One lost GPU fails the query for all, but the others still answer one by one.
        for index in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19; do
            if section "nvidia-gpus $index" nvidia_gpus -i $index && ! lost; then
                gpus=$gpus$newline$out
                nvidia_apps -i $index
            else
                lost || break
            fi
        done
    elif [ $status = 0 ]; then
        nvidia_apps
    fi
    case $gpus$newline in *"N/A]$newline"* | *"N/A$newline"*)
        section nvidia-list nvidia-smi -L
        section nvidia-details nvidia-smi -q
        ;;
    esac
}

amd() {
    if has rocm-smi; then
        section rocm-gpus rocm-smi --showuniqueid --showproductname --showbus --showuse --showtemp \
            --showpower --showmeminfo vram --json || return
        section rocm-pids rocm-smi --showpidgpus
        pids="$pids $(echo "$out" | sed -n 's/^PID \([0-9]*\) is using [1-9].*/\1/p')"
    elif has amd-smi; then
        section amd-static amd-smi static --asic --bus --json || return
        section amd-metric amd-smi metric --usage --mem-usage --temperature --power --json
        section amd-process amd-smi process --json
        pids="$pids $(echo "$out" | grep -o '"pid": *[0-9]*' | tr -cd '0-9\n')"
    fi
}

# "pid start container uid user" for each. A container's process sits in a cgroup that we do not.
owners() {
    containers='docker|containerd|kubepods|libpod|lxc'
    grep -Eq "$containers" /proc/self/cgroup && containers='^never'
    for pid; do
        uid=$(awk '/^Uid:/ { print $2 }' "/proc/$pid/status") || continue
        start=$(hive_identity "$pid") || continue
        start=${start#* }
        container=$(grep -Ec "$containers" "/proc/$pid/cgroup")
        echo "$pid ${start% *} ${container:-0} $uid $(id -nu "$uid" || echo "$uid")"
    done 2>/dev/null
}

# "pid run command" for each. Reading these can block on a process that is stuck in the driver.
commands() {
    for pid; do
        run=$(tr '\n\0' ' \n' <"/proc/$pid/environ" | sed -n 's/^HIVE_RUN_ID=\([0-9a-f]*\)$/\1/p')
        command=$(head -c 300 "/proc/$pid/cmdline" | tr '\000-\037' ' ')
        printf '%s %s %s\n' "$pid" "${run:--}" "$command"
    done 2>/dev/null
}

section host host
has nvidia-smi && nvidia
amd
# shellcheck disable=SC2086
set -- $pids
if [ $# -gt 0 ]; then
    section owners owners "$@"
    section commands commands "$@"
fi
exit 0
