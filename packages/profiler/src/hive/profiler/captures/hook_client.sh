# The client's half of the protocol in injection.py. $hive_run is the rank's folder, and $hive_name
# is the name of one capture. hive_probe and hive_record print a word that gives their outcome.
# shellcheck disable=SC2154

hive_profile=$hive_run/profile
hive_capture=$hive_profile/captures/$hive_name

hive_has_ended() {
    [ -s "$hive_run/status" ] || [ ! -d "$hive_run" ]
}

# A zombie counts as dead: it still accepts signals, and its parent may never reap it.
hive_is_alive() {
    kill -0 "$1" && ! grep -q ') Z ' "/proc/$1/stat"
} 2>/dev/null

# hive_probe VERSION: print the hook's state. `ready` is followed by the profiler servers' ports.
hive_probe() {
    if hive_has_ended; then
        echo ended
    elif [ ! -f "$hive_profile/version" ]; then
        echo no-hook
    elif [ "$(cat "$hive_profile/version")" != "$1" ]; then
        echo other-version
    else
        echo ready
        for hive_file in "$hive_profile"/servers/*; do
            if hive_is_alive "${hive_file##*/}"; then cat "$hive_file"; fi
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
        hive_has_answered "${hive_file##*/}" || ! hive_is_alive "${hive_file##*/}" || return
    done
    hive_has_answered '*'
}

# hive_send_request REQUEST TENTHS: write the request, and wait up to TENTHS tenths of a second for
# answers. All processes start together half a second later, by when each has polled twice.
hive_send_request() {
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
        hive_is_alive "${hive_file%%-*}" && return
    done
    return 1
}

# hive_record REQUEST TENTHS: send the request, and wait until every process has finished. TERM or
# PIPE means that the client is gone, so the request is withdrawn to stop the recording.
hive_record() {
    trap 'rm -f "$hive_capture/request"; exit 1' TERM PIPE
    hive_send_request "$@" || return
    while hive_is_busy; do sleep 0.1; done
}

hive_stop() {
    umask 077
    mkdir -p "$hive_capture" && : >"$hive_capture/stop"
}

# Moving the folder stops any process that still writes to it, so the files can be copied whole.
hive_finish() {
    mv "$hive_capture" "$hive_profile/finished-$hive_name"
}

hive_clear() {
    rm -rf "$hive_capture" "$hive_profile/finished-$hive_name"
}
