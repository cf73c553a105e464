# The second half of starting a rank: runs $hive_program, and sees it and its children to the end.
# shellcheck disable=SC2154

# The program stays in the foreground, since a shell makes what it starts with & ignore SIGINT.
# It travels in a variable, where `ps` does not show its secrets.
hive_become_program() {
    hive_identity self >"$hive_dir/pid"
    [ ! -e "$hive_dir/reason" ] || exit 125
    [ -z "$hive_takes_input" ] || exec <"$hive_dir/stdin"
    set -- sh
    command -v bash >/dev/null && set -- bash --norc
    if command -v setsid >/dev/null; then
        set -- setsid "$@"
    elif command -v perl >/dev/null; then
        set -- perl -MPOSIX -e 'setsid; exec @ARGV' "$@"
    fi
    export "$hive_marker=1" HIVE_RUN_DIR="$hive_dir" HIVE_PROGRAM="$hive_program"
    # shellcheck disable=SC2016
    exec "$@" -c 'eval "unset HIVE_PROGRAM; $HIVE_PROGRAM"' hive 2>&6 6>&-
}

# The status is written last, so that whoever reads it knows that the devices are free.
hive_supervise() {
    (hive_become_program) </dev/null
    hive_code=$?
    read -r hive_pid _ <"$hive_dir/pid"
    read -r hive_reason <"$hive_dir/reason" || hive_reason=
    hive_end_tree "$hive_marker" "$hive_pid" "" "$hive_grace" ${hive_reason:+yes}
    [ "$hive_reason" != timeout ] || hive_code=124
    echo "$hive_code ${hive_reason:--} $hive_left" >"$hive_dir/status"
    # A process that could not be ended holds the pipes open, so the client must not wait for that.
    if [ -n "$hive_left" ] && [ -n "$hive_attached" ]; then
        hive_put_mark $hive_code
        hive_put_mark $hive_code >&6
    fi
    return $hive_code
} 6>&2 2>/dev/null

hive_follow_orders() {
    while read -r hive_order hive_tenths; do
        if [ "$hive_order" = interrupt ]; then
            hive_interrupt
        else
            hive_stop "$hive_order" "$hive_tenths" &
        fi
    done
    hive_stop client "$hive_grace"
}

hive_keep_time() {
    trap 'kill $!; exit' TERM
    sleep "$hive_timeout" &
    wait $! && trap - TERM && hive_stop timeout "$hive_grace"
}

# With the client gone, the program's last words still reach the log.
hive_log() {
    trap '' PIPE
    exec tee -a "$hive_dir/log" 2>/dev/null
}

hive_identity self >"$hive_dir/supervisor"
hive_helpers=
if [ -n "$hive_timeout" ]; then
    hive_keep_time >/dev/null 2>&1 &
    hive_helpers=$!
fi
if [ -n "$hive_attached" ]; then
    exec 4<&0
    hive_follow_orders <&4 >/dev/null 2>&1 &
    hive_helpers="$hive_helpers $!"
    exec 4<&-
    { hive_supervise 2>&1 >&5 5>&- | hive_log >&2 5>&-; } 5>&1 | hive_log
    : >"$hive_dir/expendable"
else
    hive_supervise >>"$hive_dir/log" 2>&1
fi
# shellcheck disable=SC2086
[ -z "$hive_helpers" ] || kill $hive_helpers 2>/dev/null
read -r hive_code _ <"$hive_dir/status"
exit "${hive_code:-255}"
