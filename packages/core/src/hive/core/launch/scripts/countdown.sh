# hive_count_down COMMAND...: sleep for the seconds that the command prints. SIGUSR1 starts that again,
# and SIGTERM makes it fail. The caller ignores SIGUSR1 until then.

hive_count_down() {
    hive_sleeper='' hive_cancelled=''
    trap 'hive_moved=yes; kill -s KILL $hive_sleeper' USR1
    trap 'hive_cancelled=yes; kill -s KILL $hive_sleeper' TERM
    while [ -z "$hive_cancelled" ]; do
        hive_moved=
        hive_seconds=$("$@") || [ -n "$hive_moved" ] || return
        # shellcheck disable=SC2086
        sleep $hive_seconds &
        hive_sleeper=$!
        [ -z "$hive_moved$hive_cancelled" ] || kill -s KILL $!
        wait $!
        hive_slept=$? hive_sleeper=
        [ -n "$hive_moved$hive_cancelled" ] || [ "$hive_slept" -gt 128 ] || return "$hive_slept"
    done
    return 1
}
