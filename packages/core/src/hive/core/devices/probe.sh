# Prints one section for each query as soon as it is answered, so that a tool that hangs loses only
# the later sections. A section is "\036NAME", the output, and "\036=STATUS".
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
        read -r value </proc/stat && echo "$value"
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

# Whether $out has an answer. A tool may give one and still exit with a failure, as nvidia-smi does
# for a corrupted infoROM.
has_rows() {
    case $newline$out in *"$newline"[0-9]", "* | *"$newline"[0-9][0-9]", "*) return 0 ;; esac
    return 1
}

has_json() {
    case $out in *"{"*) return 0 ;; esac
    return 1
}

nvidia() {
    section nvidia-gpus nvidia_gpus
    gpus=$out
    if lost; then
        # One lost GPU fails the query for all, but the others still answer one by one.
        # The count of lost ones ends the loop where every index, however large, is called lost.
        index=0 lost_count=0
        while [ $lost_count -lt 20 ] && [ $index -lt 100 ]; do
            section "nvidia-gpus $index" nvidia_gpus -i $index
            if lost; then
                lost_count=$((lost_count + 1))
            else
                has_rows || break
                gpus=$gpus$newline$out
                nvidia_apps -i $index
            fi
            index=$((index + 1))
        done
    elif has_rows; then
        nvidia_apps
        # Processes are listed by UUID, so GPUs that share one have to be asked one by one.
        for index in $(echo "$gpus" | awk -F ', ' '
            /^[0-9]+, / { count[$2]++; own[$2] = own[$2] " " $1 }
            END { for (uuid in count) if (count[uuid] > 1) print own[uuid] }'); do
            nvidia_apps -i "$index"
        done
    fi
    case $gpus$newline in *"N/A]$newline"* | *"N/A$newline"*)
        section nvidia-list nvidia-smi -L
        section nvidia-details nvidia-smi -q
        ;;
    esac
}

# "node domain location" for each GPU that the ROCm runtime counts: those whose render node opens.
kfd() {
    grep -sE '^(domain|location_id|drm_render_minor) ' /dev/null \
        /sys/class/kfd/kfd/topology/nodes/*/properties | awk '
        { last = split($1, path, "[/:]"); node = path[last - 2]; nodes[node]; of[node, path[last]] = $2 }
        END {
            for (node in nodes)
                print of[node, "drm_render_minor"] + 0, node, of[node, "domain"] + 0, of[node, "location_id"]
        }' | while read -r render row; do
        [ ! -w "/dev/dri/renderD$render" ] || echo "$row"
    done
}

amd() {
    if has rocm-smi; then
        section rocm-gpus rocm-smi --showuniqueid --showproductname --showbus --showuse --showtemp \
            --showpower --showmeminfo vram --json || has_json || return
        section kfd kfd
        section rocm-pids rocm-smi --showpidgpus
        pids="$pids $(echo "$out" | sed -n 's/^PID \([0-9]*\) is using [1-9].*/\1/p')"
    elif has amd-smi; then
        section amd-static amd-smi static --asic --bus --json || has_json || return
        section kfd kfd
        section amd-metric amd-smi metric --usage --mem-usage --temperature --power --json
        section amd-process amd-smi process --json
        pids="$pids $(echo "$out" | grep -o '"pid": *[0-9]*' | tr -cd '0-9\n')"
    fi
}

# "pid start container uid user" for each. A container's process sits in a cgroup that we do not,
# and is listed with the container's id, or else 1.
owners() {
    awk '
        function read(pid, name,  path, line, text) {
            path = "/proc/" pid "/" name
            while ((getline line <path) > 0) text = text " " line
            close(path)
            return text
        }
        BEGIN {
            containers = "docker|containerd|kubepods|libpod|lxc"
            if (read("self", "cgroup") ~ containers) containers = "^never"
            for (i = 1; i < ARGC; i++) {
                pid = ARGV[i]
                status = read(pid, "status"); stat = read(pid, "stat"); cgroup = read(pid, "cgroup")
                if (!sub(/.* Uid:/, "", status) || !sub(/.*\) /, "", stat)) continue
                if (split(stat, fields) < 20 || fields[1] == "Z" || !split(status, uids)) continue
                container = cgroup ~ containers
                if (container && match(cgroup, /docker[-\/][0-9a-f]+/))
                    container = substr(cgroup, RSTART + 7, RLENGTH - 7)
                print pid, fields[20], container, uids[1]
            }
        }' "$@" | while read -r pid start container uid; do
        [ "$uid" = "${named-}" ] || user=$(id -nu "$uid") || user=$uid
        named=$uid
        echo "$pid $start $container $uid $user"
    done
} 2>/dev/null

# "pid run holder words" for each. The words are the kernel's name of the process and its arguments,
# each ended by \037. Reading these can block on a process that is stuck in the driver.
commands() {
    for pid; do
        printf '%s ' "$pid"
        { tr '\000-\040' '\n[_*]' <"/proc/$pid/environ"; } | awk '
            BEGIN { run = holder = "-" }
            /^HIVE_RUN_ID=[0-9a-f]+$/ { run = substr($0, 13) }
            /^HIVE_HOLDER=./ { holder = substr($0, 13, 100) }
            END { printf "%s %s ", run, holder }'
        {
            read -r name <"/proc/$pid/comm" && printf '%s\000' "$name"
            head -c 300 "/proc/$pid/cmdline"
        } | tr '\000-\037' '\037[ *]'
        echo
    done 2>/dev/null
}

# "pid holder" for each line of $owners that is in a Docker container with that label.
labels() {
    has timeout && set -- timeout 2
    echo "$owners" | while read -r pid _ container _; do
        [ ${#container} = 64 ] || continue
        if [ "$container" != "${asked-}" ]; then
            asked=$container
            holder=$("$@" docker inspect --format '{{index .Config.Labels "hive.holder"}}' "$asked") ||
                [ $? != 124 ] || return
            case $holder in *[[:cntrl:]]*) holder= ;; esac
        fi
        echo "$pid $holder"
    done
} 2>/dev/null

section host host
has nvidia-smi && nvidia
amd
set --
for pid in $pids; do
    case " $* " in *" $pid "*) ;; *) set -- "$@" "$pid" ;; esac
done
if [ $# -gt 0 ]; then
    section owners owners "$@"
    owners=$out
    section commands commands "$@"
    has docker && section labels labels
fi
exit 0
