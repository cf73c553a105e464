# Sends what record.sh has kept, as frames: a line of "NAME OFFSET LENGTH", followed by LENGTH bytes.
# shellcheck disable=SC2154,SC2034

# Sets $hive_start to the offset at which the segment $1 begins.
hive_find_start() {
    case ${1##*/} in
    *.*) hive_start=$((1${1##*.} - 10000000000000000)) ;;
    *) hive_start=0 ;;
    esac
}

# hive_send NAME OFFSET MOST: send the next frame, and set $hive_next to the offset after it. Fails if
# there is nothing new. An empty frame at a later offset skips a gap.
hive_send() {
    hive_next=$2 hive_from=$hive_dir/$1 hive_skip=$2 hive_later=
    for hive_file in "$hive_dir/$1".0*; do
        [ -e "$hive_file" ] || continue
        hive_find_start "$hive_file"
        [ "$hive_start" -le "$2" ] || { hive_later=$hive_start && break; }
        hive_from=$hive_file hive_skip=$(($2 - hive_start))
    done
    # It is opened before it is measured, so it cannot be removed in the middle of a frame.
    # shellcheck disable=SC2094
    if { hive_length=$(wc -c <"$hive_from") && [ $((hive_length -= hive_skip)) -gt 0 ] && {
        [ "$hive_length" -le "$3" ] || hive_length=$3
        echo "$1 $2 $hive_length"
        [ "$hive_length" = 0 ] || tail -c "+$((hive_skip + 1))" | head -c "$hive_length" || exit
    }; } <"$hive_from"; then
        hive_next=$(($2 + hive_length))
    else
        [ -n "$hive_later" ] && hive_next=$hive_later && echo "$1 $hive_later 0"
    fi
} 2>/dev/null

# hive_send_all NAME OFFSET: send frames up to the stream's present end, however fast it grows.
hive_send_all() {
    for hive_file in "$hive_dir/$1" "$hive_dir/$1".0*; do
        hive_size=$(wc -c <"$hive_file") && hive_find_start "$hive_file" &&
            hive_end=$((hive_start + hive_size))
    done 2>/dev/null
    hive_next=$2
    while [ "$hive_next" -lt "${hive_end:-0}" ] && hive_send "$1" "$hive_next" 4194304; do :; done
}

# hive_find_tail NAME LINES: set $hive_next to the offset at which the last lines begin, and say so.
hive_find_tail() {
    hive_name=$1 hive_lines=$2 hive_next=
    # Sizes are taken first, so that what is written meanwhile neither counts nor is skipped.
    hive_parts=
    for hive_file in "$hive_dir/$1" "$hive_dir/$1".0*; do
        hive_size=$(wc -c <"$hive_file") || continue
        hive_find_start "$hive_file"
        [ "$hive_start" = "${hive_next:-}" ] || hive_parts=
        hive_parts="$hive_parts ${hive_file##*/}:$((hive_size))"
        hive_next=$((hive_start + hive_size))
    done
    hive_length=$(for hive_part in $hive_parts; do
        head -c "${hive_part#*:}" "$hive_dir/${hive_part%:*}"
    done | tail -n "$hive_lines" | wc -c)
    hive_next=$((${hive_next:-0} - hive_length))
    echo "from $hive_name $hive_next"
} 2>/dev/null

# Whether all of an attached rank's output is in its segments, or the rest will never come.
hive_is_recorded() {
    case $hive_phase in
    "ended "*" "*" "[0-9]*) ;; # A process that could not be ended keeps the streams open.
    *) ! hive_alive stdout.writer && ! hive_alive stderr.writer ;;
    esac
}

# hive_follow NAME OFFSET [NAME OFFSET]: send frames until the rank has ended, and then the line
# "end PHASE". With $hive_holds_back, it tells the recorder how far it has read.
hive_follow() {
    while [ -z "${hive_watchdog-}" ] || hive_has_watchdog; do
        hive_find_phase
        hive_over=
        [ "$hive_phase" = running ] || ! hive_is_recorded || hive_over=yes
        { read -r hive_code <"$hive_dir/failed" && echo failed; } 2>/dev/null
        hive_sent=
        for _ in "$1" ${3:+"$3"}; do
            hive_send "$1" "$2" 1048576 && hive_sent=yes
            [ -z "${hive_holds_back-}" ] || { echo "$hive_next" 1<>"$hive_dir/$1.read"; } 2>/dev/null
            set -- "$@" "$1" "$hive_next"
            shift 2
        done
        [ -z "$hive_sent" ] || continue
        [ -z "$hive_over" ] || { echo "end $hive_phase" && return; }
        sleep 0.25
    done
}
