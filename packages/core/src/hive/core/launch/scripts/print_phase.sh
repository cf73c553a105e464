# Prints the rank's phase, whether it has a client, whether it has a timer, and how many seconds
# ago it ended, each on a line.
# shellcheck disable=SC2154

hive_find_phase
echo "$hive_phase"
if hive_has_client; then echo yes; else echo no; fi
if hive_alive timer; then echo yes; else echo no; fi
{ read -r _ && read -r hive_end && echo $(($(date +%s) - hive_end)); } 2>/dev/null <"$hive_dir/status"
true
