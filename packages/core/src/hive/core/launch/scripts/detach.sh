# Runs $hive_supervisor as a daemon, and returns once it has started the program. The first setsid
# creates a session leader, which forces the second to fork. Unlike &, this does not make the
# program ignore SIGINT.
# shellcheck disable=SC2154

# The first setsid makes a session leader, and the second must therefore fork. Unlike &, that leaves
# SIGINT alone.
hive_daemonize() {
    if command -v setsid >/dev/null; then
        setsid setsid sh
    else
        perl -MPOSIX -e 'exit if fork; setsid; exec "sh"'
    fi
}

export HIVE_RUN_DIR="$hive_dir"
printf '{\nexec </dev/null\n%s\n}\n' "$hive_supervisor" | hive_daemonize >/dev/null 2>&1
hive_waited=0
until [ -s "$hive_dir/pid" ]; do
    [ $((hive_waited += 1)) -lt 500 ] || hive_fail "The program could not be started in the background."
    sleep 0.02
done
