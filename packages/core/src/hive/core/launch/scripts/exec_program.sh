# hive_exec_program [WRAPPER...]: replaces this shell with $hive_program, which travels in a
# variable, where `ps` does not show its secrets.
# shellcheck disable=SC2154,SC2016
hive_exec_program() {
    hive_identity self >"$hive_dir/pid" || hive_store reason disk
    [ ! -e "$hive_dir/reason" ] || exit 125
    if command -v bash >/dev/null; then set -- "$@" bash --norc; else set -- "$@" sh; fi
    # hive_tree uses these two variables to tell the run's tmux sessions from the user's others.
    unset TMUX_PANE
    export WINDOWID="$hive_marker."
    export "$hive_marker=1" HIVE_RUN_DIR="$hive_dir" HIVE_PROGRAM="$hive_program"
    exec "$@" -c 'eval "unset HIVE_PROGRAM; $HIVE_PROGRAM"' hive
}
