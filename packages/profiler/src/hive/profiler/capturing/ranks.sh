# The client's half of the protocol in injection.py. $hive_run is the rank's folder, and $hive_name
# that of one capture. Each function prints a word that says how it went.
# shellcheck disable=SC2154

hive_profile=$hive_run/profile
hive_capture=$hive_profile/captures/$hive_name

hive_has_ended() {
    [ -s "$hive_run/status" ] || [ ! -d "$hive_run" ]
}

# A zombie still takes a signal, and its parent may never collect it.
hive_lives() {
    kill -0 "$1" && ! grep -q ') Z ' "/proc/$1/stat"
} 2>/dev/null

# hive_look VERSION: after `ready` come the ports of the rank's profiler servers.
hive_look() {
    if hive_has_ended; then
        echo ended
    elif [ ! -f "$hive_profile/version" ]; then
        echo no-hook
    elif [ "$(cat "$hive_profile/version")" != "$1" ]; then
        echo other-version
    else
        echo ready
        for hive_file in "$hive_profile"/servers/*; do
            if hive_lives "${hive_file##*/}"; then cat "$hive_file"; fi
        done
    fi
}

# hive_has_answered PID: `*` stands for any process.
hive_has_answered() {
    # shellcheck disable=SC2086,SC2231
    for hive_answer in $1-*.busy $1-*.done; do
        [ -f "$hive_answer" ] && return
    done
    return 1
}

hive_all_have_answered() {
    for hive_file in "$hive_profile"/pytorch/*; do
        hive_has_answered "${hive_file##*/}" || ! hive_lives "${hive_file##*/}" || return
    done
    hive_has_answered '*'
}

# hive_ask REQUEST TENTHS: the processes all start a little later, at one moment, by when each has
# looked for requests twice.
hive_ask() {
    umask 077
    mkdir -p "$hive_capture" && cd "$hive_capture" || return
    hive_start=$(date +%s.%N | LC_ALL=C awk '{ printf "%.3f", $1 + 0.5 }')
    echo "$1 start=$hive_start" >draft && mv draft request || return
    hive_tries=0
    while [ $((hive_tries += 1)) -le "$2" ] && [ ! -e stop ] && ! hive_has_ended; do
        hive_all_have_answered && sleep 0.5 && echo answered && return
        sleep 0.1
    done
    if hive_has_answered '*'; then
        echo some-answered
    elif hive_has_ended; then
        echo ended
    else
        echo no-answer
    fi
}

hive_is_busy() {
    for hive_file in "$hive_capture"/*.busy; do
        hive_file=${hive_file##*/}
        hive_lives "${hive_file%%-*}" && return
    done
    return 1
}

# hive_record REQUEST TENTHS: these signals come when the client is gone, and the job must not go on
# recording for nobody.
hive_record() {
    trap 'rm -f "$hive_capture/request"; exit 1' TERM PIPE
    hive_ask "$@" || return
    while hive_is_busy; do sleep 0.1; done
}

hive_stop() {
    umask 077
    mkdir -p "$hive_capture" && : >"$hive_capture/stop"
}

# Moving the files stops the processes that still write to them, so they copy whole.
hive_finish() {
    mv "$hive_capture" "$hive_profile/finished-$hive_name"
}

hive_clear() {
    rm -rf "$hive_capture" "$hive_profile/finished-$hive_name"
}
