# Passes this session's stdin to the program. It first prints how many bytes the $hive_sessions earlier
# sessions have passed on, which dd counts in the file `fed`, so that the client can go on from there.
# It prints "cut" if a later session takes over, and fails if the program takes no more.
# shellcheck disable=SC2154,SC2046

[ -p "$hive_dir/stdin" ] || exit
if hive_alive feeder; then
    kill $(hive_tree "${hive_marker}_FEED" "" "") 2>/dev/null
    while hive_alive feeder; do sleep 0.1; done
fi
LC_ALL=C awk -v known="$hive_sessions" '
    /^session$/ { sessions++ }
    /^[0-9]+ bytes? / { counts++; bytes += $1 }
    END { if (counts < known || counts < sessions) print "unknown"; else printf "%.0f\n", bytes }
' "$hive_dir/fed"
# Both files were made with the rank's folder, so that a full disk has room for this.
echo session >>"$hive_dir/fed"
hive_identity self 1<>"$hive_dir/feeder"
exec 4>&1
# Opening the pipe to read as well keeps this from waiting for a program that has ended.
# shellcheck disable=SC2094
{ env "${hive_marker}_FEED=1" cat || echo cut >&4; } |
    LC_ALL=C dd bs=65536 3<>"$hive_dir/stdin" >"$hive_dir/stdin" 3<&- 2>>"$hive_dir/fed"
