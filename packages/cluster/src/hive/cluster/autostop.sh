# The watcher that autostop.py leaves on each node, whose name is $self.
# shellcheck disable=SC2154

pause=${HIVE_WATCH_SECONDS:-10}
# An unreachable node may still be working. But one that is gone for good must not keep the others
# running, so silence is tolerated only for this long.
silence_limit=$((60 * pause))

# on NODE LINE: runs a shell line on that node. Status 255 means that it did not answer.
on() {
    if [ "$1" = "$self" ]; then
        (cd && sh -c "$2")
    else
        printf '%s\n' "$2" | ssh -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=10 \
            "$1" 'cd && sh'
    fi
}

# has_ended NODE FOLDER: succeeds if the rank has written its status, or its supervisor is gone.
has_ended() {
    on "$1" "[ -s '$2/status' ] || ! read -r pid _ boot <'$2/supervisor' || ! kill -0 \$pid ||
        { read -r now </proc/sys/kernel/random/boot_id && [ \$now != \"\$boot\" ]; }"
}

# state_of [NODE FOLDER]...: prints "running", "ended", or "silent" if only silent ranks are left.
state_of() {
    state=ended
    while [ $# -gt 0 ]; do
        has_ended "$1" "$2" >/dev/null
        case $? in
            0) ;;
            255) state=silent ;;
            *) state=running && break ;;
        esac
        shift 2
    done
    echo "$state"
}

# is_done NODE [NODE FOLDER]...: succeeds if all these ranks on the first node have ended.
is_done() (
    asked=$1
    shift
    while [ $# -gt 0 ]; do
        [ "$1" != "$asked" ] || has_ended "$1" "$2" >/dev/null || exit 1
        shift 2
    done
)

# watch SHUTDOWN NODES [NODE FOLDER]...: whichever node first sees the end stops them all.
watch() {
    # The shutdown is delayed, so that no node goes down while it is still telling the others.
    shutdown="(trap '' HUP; sleep $pause; exec $1) </dev/null >/dev/null 2>&1 &"
    nodes=$2
    shift 2
    last_answer=$(date +%s)
    while state=$(state_of "$@") && [ "$state" != ended ]; do
        [ "$state" = silent ] || last_answer=$(date +%s)
        [ $(($(date +%s) - last_answer)) -lt "$silence_limit" ] || break
        sleep "$pause"
    done
    for node in $nodes; do
        # A node that was silent may be merely busy. It has a watcher of its own.
        { [ "$state" = ended ] || is_done "$node" "$@"; } && on "$node" "$shutdown" &
    done
    wait
}
