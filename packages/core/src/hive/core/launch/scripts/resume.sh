# Starts a session that follows a rank from its recorded segments, for a client that sends
# heartbeats.
# shellcheck disable=SC2154

if [ "$hive_role" = client ]; then
    # The start request may have been lost with the connection, and must not take effect later.
    if hive_find_phase && [ "$hive_phase" = unstarted ] && sleep 2; then
        [ -s "$hive_dir/supervisor" ] || hive_stop client 0
    fi
    ! hive_alive client || kill "$hive_pid"
    hive_cut_relays
fi
hive_start_watchdog
exec 4<&0 </dev/null
(exec <&4 >/dev/null 2>&1 && hive_take_heartbeats) &
exec 4<&-
