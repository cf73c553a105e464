# The first half of starting a rank: everything that can fail, and nothing that starts the program.
# It prints "ready FACTS", and waits for a line that exports the variables which lead to its peers.
# shellcheck disable=SC2154

hive_fail() {
    echo "$1" >&2
    [ -n "$hive_named" ] || echo 125 >"$hive_dir/status" # A named run may be started again.
    exit 125
}

if [ ! -e "$hive_dir/supervisor" ]; then
    if ! hive_write_files 2>/dev/null; then
        echo "Cannot write in $hive_dir. Its disk may be full, or not open to you." >&2
        exit 125
    fi
    cd "$hive_cwd" 2>/dev/null ||
        hive_fail "The folder $hive_cwd does not exist, or is not open to you."
fi
[ -z "$hive_input" ] || mkfifo "$hive_dir/$hive_input" || hive_fail ""
# A pipe that nobody has open drops what was written to it, and the input may beat the program.
[ "$hive_input" != stdin ] || exec 9<>"$hive_dir/stdin"

if [ -n "$hive_tidy" ]; then
    find "${hive_dir%/*/*}" -maxdepth 3 -name expendable -mtime +6 | while read -r hive_old; do
        rm -rf "${hive_old%/*}" && rmdir "${hive_old%/*/*}"
    done 2>/dev/null
fi

# A distributed run needs these facts: both ends of this SSH connection, the host's name, whether it
# has GPUs, and which of the offered ports are free.
hive_facts=
if [ -n "$hive_ports" ]; then
    # shellcheck disable=SC2086
    set -- ${SSH_CONNECTION:-- - -}
    hive_gpus=no
    { [ -e /dev/nvidia0 ] || [ -e /dev/kfd ]; } && [ -n "${CUDA_VISIBLE_DEVICES-all}" ] && hive_gpus=yes
    hive_facts="$1 $3 $(uname -n) $hive_gpus"
    for hive_port in $hive_ports; do
        grep -qs ":$hive_port " /proc/net/tcp /proc/net/tcp6 || hive_facts="$hive_facts $hive_port"
    done
    set --
    # Ranks of an earlier start may be running, and count on the ports that were offered then.
    if [ -n "$hive_named" ]; then
        [ -s "$hive_dir/facts" ] || echo "$hive_facts" >"$hive_dir/facts"
        read -r hive_facts <"$hive_dir/facts"
    fi
fi
echo "ready $hive_facts"

IFS= read -r hive_peers || hive_fail ""
eval "$hive_peers"
[ -z "$hive_ports" ] || hive_choose_interface
