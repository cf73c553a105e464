# Functions that read and control a rank through its folder, $hive_dir, whose files are described in
# docs/guide/runs.md. Every process of the rank has the variable that $hive_marker names.
# shellcheck disable=SC2154,SC2034

# hive_alive FILE: whether the process recorded there still runs. Leaves its pid in $hive_pid.
hive_alive() {
    read -r hive_recorded <"$hive_dir/$1" &&
        hive_pid=${hive_recorded%% *} &&
        [ "$(hive_identity "$hive_pid")" = "$hive_recorded" ]
} 2>/dev/null

# hive_store FILE TEXT: write the status or the reason. On a full disk, the text overwrites a file
# that was set aside for it when the rank started.
hive_store() {
    printf '%s\n' "$2" >"$hive_dir/$1" ||
        { printf '%s\n' "$2" 1<>"$hive_dir/$1.spare" && mv -f "$hive_dir/$1.spare" "$hive_dir/$1"; }
} 2>/dev/null

# hive_stop REASON TENTHS: end the rank. The first reason stays, and only the first sends SIGTERM,
# since a second one would break into a program that is saving its work.
hive_stop() {
    hive_asked=
    if ! (set -C && echo "$1" >"$hive_dir/reason") 2>/dev/null; then
        if [ -s "$hive_dir/reason" ]; then hive_asked=yes; else hive_store reason "$1"; fi
    fi
    hive_alive pid || hive_pid=
    hive_end_tree "$hive_marker" "$hive_pid" "" "$2" $hive_asked
}

# Sends SIGINT to the program's process group, as a terminal does on Ctrl-C.
hive_interrupt() {
    if hive_alive pid; then
        kill -s INT -- "-$hive_pid" || kill -s INT "$hive_pid"
    elif [ ! -s "$hive_dir/pid" ]; then
        hive_stop stopped 0
    fi
} 2>/dev/null

# hive_set_timer SECONDS_FILE TIMER_FILE SECONDS: start one of the rank's timers again. It overwrites
# the file in place, which a full disk allows. If it fails, it prints "absent" or "unwritable".
hive_set_timer() {
    [ ! -s "$hive_dir/status" ] && [ ! -s "$hive_dir/reason" ] && [ -d "$hive_dir" ] || return 0
    if [ -s "$hive_dir/pid" ] && ! hive_alive "$2"; then
        [ -s "$hive_dir/status" ] || echo absent
    elif ! printf '%-20s\n' "$3" 1<>"$hive_dir/$1"; then
        echo unwritable
    elif hive_alive "$2"; then
        kill -s USR1 "$hive_pid"
    fi
} 2>/dev/null

# Whether a client is following the rank: the one that started it, or one that attached later.
hive_has_client() { hive_alive client || hive_alive viewer; }

# Sets $hive_state to the status line, or to "running" or "lost".
hive_find_state() {
    read -r hive_state <"$hive_dir/status" && return
    hive_state=running
    hive_alive supervisor && return
    # It may have written its status and gone since we looked.
    read -r hive_state <"$hive_dir/status" || hive_state=lost
} 2>/dev/null

# Sets $hive_phase to "ended STATUS...", "running", "rebooted", "vanished" or "unstarted". Without
# a status the rank is dead only once none of its processes is left, whatever became of its supervisor.
hive_find_phase() {
    hive_find_state
    hive_phase=running
    if [ "$hive_state" = running ]; then
        :
    elif [ "$hive_state" != lost ]; then
        hive_phase="ended $hive_state"
    elif hive_alive pid || [ -n "$(hive_tree "$hive_marker" "" "")" ]; then
        :
    elif ! read -r hive_first <"$hive_dir/supervisor"; then
        hive_phase=unstarted
    elif hive_find_state && [ "$hive_state" != lost ]; then
        : # It was claimed while we looked.
    elif hive_self=$(hive_identity self) && [ "${hive_first##* }" != "${hive_self##* }" ]; then
        hive_phase=rebooted
    else
        hive_phase=vanished
    fi
} 2>/dev/null
