# The second half of starting a rank: runs the program, waits for it, and ends its leftover
# children. Descriptors 3 and 7 are the client's stdout and stderr, 4 has the client's heartbeats, 6
# is the program's stderr, and 8 is the program's stdin.
# shellcheck disable=SC2154

# The program stays in the foreground, since a shell makes what it starts with & ignore SIGINT.
hive_run_program() {
    set --
    if command -v setsid >/dev/null; then
        set -- setsid
    elif command -v perl >/dev/null; then
        set -- perl -MPOSIX -e 'setsid; exec @ARGV'
    fi
    (cd "$hive_folder" || exit 125; hive_exec_program "$@" <&8 2>&6 3>&- 6>&- 7>&- 8<&-)
} 6>&2 2>/dev/null

hive_supervise() {
    exec 2>&1
    [ -z "$hive_attached" ] || exec >&5 5>&-
    hive_run_program
    hive_code=$?
    exec >/dev/null 2>&1
    hive_finish "$hive_code"
}

# Checks quickly that the program left no process behind, since reading all of /proc can take longer
# than a short program. An orphan is adopted by one of this shell's ancestors, though never by sshd,
# so it is enough that no ancestor has a child that is younger than this shell.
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
hive_finish() {
    trap '' PIPE # The client may be gone.
    hive_code=$1
    read -r hive_pid _ <"$hive_dir/pid" || hive_pid=
    read -r hive_reason <"$hive_dir/reason" || hive_reason=
    # The other ranks should not wait while what this one left behind is ended.
    if [ "$hive_code" != 0 ]; then
        echo "$hive_code" >"$hive_dir/failed"
        # This does not wait, since the pipe to a silent client may be full.
        [ -z "$hive_attached" ] || { hive_put_mark "-$hive_code" >&3 & }
    fi
    hive_left=
    hive_left_no_orphan || hive_end_tree "$hive_marker" "$hive_pid" "" "$hive_grace" ${hive_reason:+yes}
    [ "$hive_reason" != timeout ] || hive_code=124
    hive_status="$hive_code ${hive_reason:--} $hive_left"
    if [ -z "$hive_attached" ]; then
        hive_status="$hive_status
$(date +%s)"
        hive_finish_log
    fi
    hive_store status "$hive_status" && hive_stored=yes || hive_stored=
    # A process that could not be ended holds the pipes open, so the client must not wait for that.
    if [ -n "$hive_attached" ] && { [ -n "$hive_left" ] || [ -z "$hive_stored" ]; }; then
        hive_put_mark "$hive_code" >&3
        hive_put_mark "$hive_code" >&7
    fi
    # A file system that copies on write cannot even overwrite when it is full. The rank then counts
    # as running until its status can be kept.
    until [ -n "$hive_stored" ] || [ ! -d "$hive_dir" ]; do
        sleep 1
        ! hive_store status "$hive_status" || hive_stored=yes
    done
}

# Waits until the log has all of the output, or for two seconds if something keeps it open.
hive_finish_log() {
    hive_waited=0
    while [ ! -s "$hive_dir/log.writer" ] || hive_alive log.writer; do
        [ $((hive_waited += 1)) -lt 100 ] || return
        sleep 0.02
    done
}

# hive_start_timer SECONDS_FILE TIMER_FILE SECONDS: end the rank when the seconds have passed.
# hive_set_timer may have written other seconds already.
hive_start_timer() {
    [ -n "$3" ] || return 0
    [ -s "$hive_dir/$1" ] || echo "$3" >"$hive_dir/$1" || return
    trap '' USR1 # Until the timer can take it.
    (
        exec >/dev/null 2>&1 9<&-
        hive_count_down head -n 1 "$hive_dir/$1" || exit
        trap - TERM
        trap '' USR1
        hive_stop timeout "$hive_grace"
    ) &
    trap - USR1
    hive_identity $! >"$hive_dir/$2"
}

# hive_record_and_relay NAME: record a stream, and relay it to the client for as long as that is there. The
# first 8 MiB of both streams also go to the log. Notice 256 tells the client that it was cut off.
hive_record_and_relay() {
    exec 3>&- 7>&- 8<&-
    {
        ulimit -f 16384
        hive_record "$1" "$hive_segment" "$hive_dir/log"
    } | {
        (export "${hive_marker}_RELAY=1" && exec cat) || { exec <&- && hive_put_mark -256; }
    }
} 2>/dev/null

# A terminal's program may have left work that goes on without it, as under nohup or tmux.
hive_outlast_terminal() {
    read -r hive_pid _ <"$hive_dir/pid" || hive_pid=
    while [ -n "$(hive_tree "$hive_marker" "$hive_pid" "")" ]; do sleep 1; done
}

# Only the program stays in its folder, which is not removed while any process is in it.
hive_folder=$PWD
cd / || exit
# Of two starts of one rank, only one can create this file.
set -C
hive_identity self >"$hive_dir/supervisor" || [ -n "$hive_attached" ] || exit
set +C
# Without its timers it must not start at all.
hive_start_timer limit timer "$hive_timeout" || hive_store reason disk
hive_start_timer expiry expiry-timer "$hive_expiry" || hive_store reason disk
exec 3>&1 7>&2 8</dev/null
if [ -z "$hive_attached" ]; then
    true >>"$hive_dir/log"
    hive_supervise | hive_record log "$hive_first_segment"
elif [ "$hive_input" = terminal ]; then
    # The session that has the terminal fetches the program from this pipe, and the client then
    # tells us how it ended.
    { printf '%s\n' "$hive_peers" "$hive_in_terminal" >"$hive_dir/terminal"; } >/dev/null 2>&1 &
    hive_identity $! >"$hive_dir/starter"
    hive_start_watchdog
    hive_take_heartbeats
    [ "$hive_word" = ended ] || { hive_outlast_terminal && hive_code=129; } 2>/dev/null
    hive_finish "$hive_code" 2>/dev/null
else
    if [ -n "$hive_input" ]; then
        # This holds the input open through every outage, until the client ends it. The pipe is open
        # both ways on 9, so that neither end waits for the other.
        exec 8<"$hive_dir/stdin"
        sleep 2000000000 >/dev/null 2>&1 3>&- 7>&- 8<&- &
        hive_identity $! >"$hive_dir/input"
        exec 9<&-
    fi
    hive_start_watchdog
    exec 4<&0
    (exec <&4 >/dev/null 2>&1 3>&- 7>&- 8<&- && hive_take_heartbeats) &
    exec 4<&-
    { hive_supervise | hive_record_and_relay stderr >&2 5>&-; } 5>&1 | hive_record_and_relay stdout
fi
[ -z "$hive_attached" ] || true >"$hive_dir/expendable"
for hive_helper in timer expiry-timer input starter; do
    ! hive_alive $hive_helper || { kill "$hive_pid" && wait "$hive_pid"; }
done 2>/dev/null
read -r hive_code _ <"$hive_dir/status"
exit "${hive_code:-255}"
