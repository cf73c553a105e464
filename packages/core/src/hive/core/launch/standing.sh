# Prints "ended STATUS...", "running", "rebooted", "vanished" or "unstarted" for the rank. Without a
# status it is dead only once none of its processes is left, whatever became of its supervisor.
# shellcheck disable=SC2154

{
    hive_find_state
    if [ "$hive_state" = running ]; then
        echo running
    elif [ "$hive_state" != lost ]; then
        echo "ended $hive_state"
    elif hive_alive pid || [ -n "$(hive_tree "$hive_marker" "" "")" ]; then
        echo running
    elif ! read -r hive_first <"$hive_dir/supervisor"; then
        echo unstarted
    elif hive_find_state && [ "$hive_state" != lost ]; then
        # It was claimed while we looked.
        echo running
    elif hive_self=$(hive_identity self) && [ "${hive_first##* }" != "${hive_self##* }" ]; then
        echo rebooted
    else
        echo vanished
    fi
} 2>/dev/null
