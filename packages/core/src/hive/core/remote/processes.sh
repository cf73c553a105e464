# Finding and ending process trees. Every name starts with hive_, so that no variable which the
# user exported is overwritten. The branches without /proc are for a macOS client's own node.

# hive_identity PID|self: prints "pid start boot", which no later process can share.
hive_identity() {
    if [ -d /proc/self ]; then
        read -r hive_stat <"/proc/$1/stat" || return
        read -r hive_boot </proc/sys/kernel/random/boot_id
        # shellcheck disable=SC2086
        set -- "${hive_stat%% *}" ${hive_stat##*) }
        [ "$2" != Z ] && echo "$1 ${21} $hive_boot"
    else
        [ "$1" = self ] && set -- "$(exec sh -c 'echo $PPID')"
        hive_stat=$(hive_start_of "$1") && echo "$1 $hive_stat $(hive_start_of 1)"
    fi
} 2>/dev/null

# Prints when a living process started, as one word. macOS pads the time with spaces.
hive_start_of() {
    # shellcheck disable=SC2046
    set -- $(LC_ALL=C TZ=UTC ps -o state=,lstart= -p "$1")
    [ $# -gt 1 ] && [ "${1#Z}" = "$1" ] && echo "$6-$3-$4-$5"
}

# Prints "/proc/PID/environ:WORD" for the words that hive_tree goes by, in each process that has the
# marker $1, then a line of "/proc/PID/stat:... (name) state parent group session" for every process.
# shellcheck disable=SC2086
hive_processes() {
    if [ -d /proc/self ]; then
        hive_marked=$(LC_ALL=C grep -ls "$1[=.]" /proc/[0-9]*/environ)
        [ -z "$hive_marked" ] ||
            LC_ALL=C grep -aosE "$1=|WINDOWID=$1[.]|TMUX_PANE=%|HIVE_RUN_ID=" $hive_marked /dev/null
        LC_ALL=C grep -as '' /proc/[0-9]*/stat
    else
        ps -axEww -o pid=,state=,ppid=,pgid=,command= | awk -v marker="$1" '
            BEGIN { split(marker "= WINDOWID=" marker ". TMUX_PANE=% HIVE_RUN_ID=", words, " ") }
            index($0, marker "=") || index($0, marker ".") {
                for (n in words) if (index($0, words[n])) print "/proc/" $1 "/environ:" words[n]
            }
            { name = $5 ~ /(^|\/)tmux$/ && $3 == 1 ? "tmux: server" : "" }
            { print "/proc/" $1 "/stat:(" name ") " substr($2, 1, 1), $3, $4, $4 }'
    fi
}

# hive_tree MARKER ROOTS SPARE: the pids that carry the variable MARKER, or are one of ROOTS or in
# its group or session, with their descendants; but not SPARE or its descendants. Groups alone
# would miss torchrun's workers, and the marker alone a program that clears its environment.
#
# A tmux server passes its variables on to every pane, whoever opens it later. Only WINDOWID comes
# from the one who opens the session, so a run sets that to its marker. Panes without it are spared,
# and so is the server for as long as it has any. Panes with it count also in another run's server.
#
# Parents come first, or a shell could see its child die and start its next command.
hive_tree() {
    hive_processes "$1" | LC_ALL=C awk -v roots="$2" -v spare="$3" '
        BEGIN { for (i = split(roots, pids); i; i--) root[pids[i]] }
        { split($0, path, "/"); pid = path[3] }
        path[4] ~ /^environ:/ {
            if (path[4] ~ /:TMUX_PANE/) in_pane[pid]
            else if (path[4] ~ /:WINDOWID/) own[pid]
            else if (path[4] ~ /:HIVE_RUN_ID/) in_a_run[pid]
            else found[pid]
            if (pid in own && pid in in_pane && pid in in_a_run) found[pid]
            next
        }
        /\(tmux: server\) / && pid in found { server[pid]; has_server = 1 }
        { sub(/.*\) /, "") }
        $1 != "Z" { parent[pid] = $2; if (pid in root || $3 in root || $4 in root) found[pid] }
        END {
            spared[spare]
            for (pid in in_pane)
                if (has_server && !(pid in own) && !(pid in server)) { spared[pid]; shared = 1 }
            for (pid in server) if (shared) delete found[pid]
            for (pid in parent) {
                hit = depth = 0
                for (up = pid; up in parent && !(up in spared) && depth++ < 999; up = parent[up])
                    if (up in found) hit = 1
                if (hit && !(up in spared) && !(shared && pid in server)) at[depth] = at[depth] pid " "
            }
            for (depth = 0; depth < 1001; depth++) printf "%s", at[depth]
        }'
}

# hive_end_tree MARKER ROOT SPARE TENTHS [ASKED]: SIGTERM, unless they were ASKED already, then
# SIGKILL after TENTHS of a second. Fails, with the pids in $hive_left, if some outlive that: they
# are another user's, or stuck in a driver.
# shellcheck disable=SC2086
hive_end_tree() {
    hive_left=
    hive_waited=0
    while hive_left=$(hive_tree "$1" "$2 $hive_left" "$3") && [ -n "$hive_left" ]; do
        if [ "$hive_waited" -ge "$4" ]; then
            [ "$hive_waited" -lt $(($4 + 20)) ] || return 1
            kill -KILL $hive_left
        elif [ "$hive_waited${5-}" = 0 ]; then
            kill -TERM $hive_left
            kill -CONT $hive_left
        fi
        hive_waited=$((hive_waited + 1))
        sleep 0.1
    done
} 2>/dev/null
