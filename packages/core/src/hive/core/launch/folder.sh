# A rank's folder, $hive_dir. docs/runs.md describes its files. Every process of the rank has the
# variable that $hive_marker names.
# shellcheck disable=SC2154,SC2034

# hive_alive FILE: whether the process recorded there still runs. Leaves its pid in $hive_pid.
hive_alive() {
    read -r hive_recorded <"$hive_dir/$1" &&
        hive_pid=${hive_recorded%% *} &&
        [ "$(hive_identity "$hive_pid")" = "$hive_recorded" ]
} 2>/dev/null

# hive_stop REASON TENTHS: end the rank. The first reason stays, and only the first sends SIGTERM,
# since a second one would break into a program that is saving its work.
hive_stop() {
    hive_asked=
    (set -C && echo "$1" >"$hive_dir/reason") 2>/dev/null || [ ! -s "$hive_dir/reason" ] ||
        hive_asked=yes
    hive_alive pid || hive_pid=
    hive_end_tree "$hive_marker" "$hive_pid" "" "$2" $hive_asked
}

# What a terminal does on Ctrl-C: SIGINT to the program's process group.
hive_interrupt() {
    if hive_alive pid; then
        kill -s INT -- "-$hive_pid" || kill -s INT "$hive_pid"
    elif [ ! -s "$hive_dir/pid" ]; then
        hive_stop stopped 0
    fi
} 2>/dev/null

# hive_set_limit SECONDS: start the rank's timer again. Fails if it runs and has none.
hive_set_limit() {
    [ ! -s "$hive_dir/status" ] || return 0
    [ -e "$hive_dir/limit" ] || [ ! -s "$hive_dir/pid" ] || return
    echo "$1" >"$hive_dir/limit.$$" && mv "$hive_dir/limit.$$" "$hive_dir/limit" || return
    ! hive_alive timer || kill -s USR1 "$hive_pid"
} 2>/dev/null

# Sets $hive_state to the status line, or to "running" or "lost".
hive_find_state() {
    read -r hive_state <"$hive_dir/status" && return
    hive_state=running
    hive_alive supervisor && return
    # It may have written its status and gone since we looked.
    read -r hive_state <"$hive_dir/status" || hive_state=lost
} 2>/dev/null
