# Tracks whether a client is attached. The client writes "alive" on this session's stdin, and a
# watchdog process, recorded in the file $hive_role, lives for as long as those lines arrive. A lost
# connection does not prove that the client died, so it never ends the program. Only a stop request
# from the client's machine does.
# shellcheck disable=SC2154,SC2034

hive_start_watchdog() {
    trap '' USR1 # Until the watchdog can take it.
    (
        exec </dev/null >/dev/null 2>&1 3>&- 4<&- 7>&- 8<&- 9<&-
        hive_count_down echo "$hive_heartbeat_timeout"
        [ "$hive_role" != client ] || [ -e "$hive_dir/expendable" ] || hive_cut_relays
    ) &
    trap - USR1
    hive_watchdog=$(hive_identity $!)
    { echo "$hive_watchdog" 1<>"$hive_dir/$hive_role"; } 2>/dev/null
}

hive_has_watchdog() { [ "$(hive_identity "${hive_watchdog%% *}")" = "$hive_watchdog" ]; }

# Stops relaying output, because a client that no longer reads would block the program.
hive_cut_relays() {
    # shellcheck disable=SC2046
    kill $(hive_tree "${hive_marker}_RELAY" "" "")
} 2>/dev/null

# Reads the client's lines until stdin ends. The line "ended STATUS" is left in $hive_word and $hive_code.
hive_take_heartbeats() {
    while read -r hive_word hive_code && [ "$hive_word" = alive ]; do
        if hive_has_watchdog; then
            kill -s USR1 "${hive_watchdog%% *}"
        elif [ "${hive_input-}" = terminal ]; then
            hive_start_watchdog
        fi
    done
    ! hive_has_watchdog || kill "${hive_watchdog%% *}"
} 2>/dev/null
