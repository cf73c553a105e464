# Samples the process $hive_pid with py-spy until stdin ends. It prints an empty line once sampling
# has begun, and the trace at the end.
# shellcheck disable=SC2154

PATH=$PATH:$HOME/.local/bin$hive_more_path
[ -d "/proc/$hive_pid" ] || ps -p "$hive_pid" >/dev/null 2>&1 || exit 70
command -v py-spy >/dev/null || exit 71
hive_scratch=$(mktemp -d) || exit
# Signals are ignored during the removal, or the one that cancels a capture could end rm too.
hive_clean_up() { trap '' HUP INT PIPE TERM; rm -rf "$hive_scratch"; }
trap hive_clean_up EXIT
trap 'hive_clean_up; exit 1' HUP INT PIPE TERM

# --nonblocking never pauses the job.
RUST_BACKTRACE=0 py-spy record --pid "$hive_pid" --subprocesses --nonblocking --idle --function \
    --full-filenames --format chrometrace --output "$hive_scratch/trace" \
    >"$hive_scratch/stdout" </dev/null &
hive_spy_pid=$!
until grep -qs Sampling "$hive_scratch/stdout"; do
    kill -0 "$hive_spy_pid" 2>/dev/null || break
    sleep 0.1
done
if grep -qs Sampling "$hive_scratch/stdout"; then
    echo
    read -r _
    kill -INT "$hive_spy_pid" 2>/dev/null
fi
wait "$hive_spy_pid" && cat "$hive_scratch/trace"
