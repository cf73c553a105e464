# Runs $hive_script between two marks on each stream. The client drops what a login script printed
# before the first, and stops at the second, so a child left in the background cannot hold it up.
# shellcheck disable=SC2154

hive_put_mark() { printf '\036%s %s\n' "$hive_mark" "$1"; }

cd 2>/dev/null || :
hive_shell=$(hive_identity $$) || hive_shell=$$
hive_put_mark "$hive_shell"
hive_put_mark "$hive_shell" >&2
exec 3>&2 2>/dev/null

# A command that takes no input is ended when stdin closes, which is when the client is gone.
if [ -n "$hive_lifeline" ]; then
    exec 4<&0 </dev/null
    {
        read -r _ <&4
        hive_end_tree "$hive_mark" $$ "$(exec sh -c 'echo $PPID')" 10
    } >/dev/null 3>&- &
    hive_lifeline=$!
fi

(
    exec 2>&3 3>&- 4<&-
    export "$hive_mark=1"
    eval "$hive_script"
)
hive_status=$?

[ -z "$hive_lifeline" ] || kill -KILL "$hive_lifeline"
hive_put_mark $hive_status
hive_put_mark $hive_status >&3
