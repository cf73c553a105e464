# The second half of starting a rank: runs the program, and sees it and its children to the end.
# Descriptors: 3 leads to the client past the log, 4 is its orders,
# 6 the program's stderr, 7 and 8 the two ends of its stdin.
# shellcheck disable=SC2154

# The program stays in the foreground, since a shell makes what it starts with & ignore SIGINT.
hive_supervise() {
    set --
    if command -v setsid >/dev/null; then
        set -- setsid
    elif command -v perl >/dev/null; then
        set -- perl -MPOSIX -e 'setsid; exec @ARGV'
    fi
    (hive_become_program "$@" <&8 2>&6 3>&- 6>&- 8<&-)
    hive_conclude $?
} 6>&2 2>/dev/null

# Reading all of /proc can take longer than a brief program did. What it left behind was adopted by
# one of our ancestors, though never by sshd, so it is enough that none has a child younger than us.
hive_left_no_orphan() {
    awk -v pid=$$ '
        function read(path,  got) { line = ""; got = getline line <path; close(path); return got >= 0 }
        function look_at(pid) {
            read("/proc/" pid "/stat")
            is_sshd = line ~ /^[0-9]+ \(sshd(-session)?\) /
            sub(/.*\) /, "", line)
            return split(line, stat) >= 20
        }
        BEGIN {
            if (!look_at(pid) || !read("/proc/uptime") || line * 100 > (born = stat[20]) + 500) exit 1
            for (parent = stat[2]; parent > 0; parent = above) {
                if (!look_at(parent)) exit 1
                above = stat[2]
                if (!is_sshd || parent == 1) {
                    if (!read("/proc/" parent "/task/" parent "/children")) exit 1
                    for (n = split(line, child); n; n--)
                        if (child[n] != pid && look_at(child[n]) && stat[20] >= born && stat[1] != "Z")
                            exit 1
                }
                pid = parent
            }
        }'
}

# The status is written last, so that whoever reads it knows that the devices are free.
hive_conclude() {
    trap '' PIPE # The client may be gone.
    hive_code=$1
    read -r hive_pid _ <"$hive_dir/pid" || hive_pid=
    read -r hive_reason <"$hive_dir/reason" || hive_reason=
    # The other ranks should not wait while what this one left behind is ended.
    if [ "$hive_code" != 0 ]; then
        echo "$hive_code" >"$hive_dir/failed"
        [ -z "$hive_attached" ] || hive_put_mark "-$hive_code" >&3
    fi
    hive_left=
    hive_left_no_orphan || hive_end_tree "$hive_marker" "$hive_pid" "" "$hive_grace" ${hive_reason:+yes}
    [ "$hive_reason" != timeout ] || hive_code=124
    echo "$hive_code ${hive_reason:--} $hive_left" >"$hive_dir/status"
    # A process that could not be ended holds the pipes open, so the client must not wait for that.
    # Nor can the status reach it through the folder if the disk is full.
    if [ -n "$hive_attached" ] && { [ -n "$hive_left" ] || [ ! -s "$hive_dir/status" ]; }; then
        hive_put_mark "$hive_code"
        hive_put_mark "$hive_code" >&6
    fi
}

hive_follow_orders() {
    while read -r hive_order hive_number; do
        case $hive_order in
        interrupt) hive_interrupt ;;
        eof) exec 7>&- ;;
        ended) return "$hive_number" ;;
        *) hive_stop "$hive_order" "$hive_number" & ;;
        esac
    done
    hive_stop client "$hive_grace"
    return 129
}

hive_keep_time() {
    trap 'kill $!; exit' TERM
    trap 'kill $!' USR1
    hive_identity self >"$hive_dir/timer"
    until
        read -r hive_timeout <"$hive_dir/limit" || exit
        sleep "$hive_timeout" &
        wait $!
    do
        [ $? -gt 128 ] || exit
    done
    trap - TERM
    trap '' USR1
    hive_stop timeout "$hive_grace"
}

# With the client gone, the program's last words still reach the log. The client sees all of the
# output, so the node keeps only the first 8 MiB, and tee goes on when it can write no more.
hive_log() {
    trap '' PIPE XFSZ
    ulimit -f 16384 2>/dev/null
    exec tee -a "$hive_dir/log" 2>/dev/null 8<&-
}

# Of two starts of one rank, only one can create this file.
set -C
hive_identity self >"$hive_dir/supervisor" || [ -n "$hive_attached" ] || exit
set +C
hive_helpers=
if [ -n "$hive_timeout" ]; then
    [ -e "$hive_dir/limit" ] || echo "$hive_timeout" >"$hive_dir/limit"
    (exec >/dev/null 2>&1 3>&- 9<&- && hive_keep_time) &
    hive_helpers=$!
fi
exec 3>&1 8</dev/null
if [ -z "$hive_attached" ]; then
    hive_supervise >>"$hive_dir/log" 2>&1
elif [ "$hive_input" = terminal ]; then
    # The session that has the terminal fetches the program from this pipe, and the client then
    # tells us how it ended.
    { printf '%s\n' "$hive_peers" "$hive_in_terminal" >"$hive_dir/terminal"; } >/dev/null 2>&1 &
    hive_helpers="$hive_helpers $!"
    hive_follow_orders >/dev/null 2>&1
    hive_conclude $? 6>&2 2>/dev/null
else
    # It is open both ways on 9, so that neither end waits for the other.
    # shellcheck disable=SC2094
    [ -z "$hive_input" ] || exec 8<"$hive_dir/stdin" 7>"$hive_dir/stdin" 9<&-
    exec 4<&0
    (exec <&4 >/dev/null 2>&1 8<&- && hive_follow_orders) &
    hive_helpers="$hive_helpers $!"
    exec 4<&- 7>&-
    { hive_supervise 2>&1 >&5 5>&- | hive_log >&2 5>&-; } 5>&1 | hive_log
fi
[ -z "$hive_attached" ] || true >"$hive_dir/expendable"
# shellcheck disable=SC2086
[ -z "$hive_helpers" ] || { kill $hive_helpers; wait $hive_helpers; } 2>/dev/null
read -r hive_code _ <"$hive_dir/status"
exit "${hive_code:-255}"
