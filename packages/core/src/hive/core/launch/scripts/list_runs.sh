# Prints "state<TAB>started since boot?<TAB>has a client?<TAB>run.json" for each rank's folder under $hive_runs.
# shellcheck disable=SC2154,SC2231

hive_self=$(hive_identity self)
for hive_dir in "$hive_runs"/${hive_wanted:-*}/*; do
    hive_description=
    read -r hive_description <"$hive_dir/run.json"
    [ -n "$hive_description" ] || continue
    hive_since_boot=no
    read -r _ _ hive_its_boot <"$hive_dir/supervisor" &&
        [ "$hive_its_boot" = "${hive_self##* }" ] && hive_since_boot=yes
    hive_find_state
    hive_followed=no
    ! hive_has_client || hive_followed=yes
    printf '%s\t%s\t%s\t%s\n' "$hive_state" "$hive_since_boot" "$hive_followed" "$hive_description"
done 2>/dev/null
