# Keeps a stream of output in the rank's folder, within a limit. The file NAME has its start, and each
# NAME.OFFSET has the bytes from that offset on. Old segments are removed, and a full disk leaves one
# short, so there can be gaps; but a byte's offset is always true.
# shellcheck disable=SC2154

# hive_record NAME FIRST_BYTES [LOG]: copy stdin to stdout, to the segments, and to the end of LOG.
# It never fails, so neither a full disk nor a missing reader can harm the program.
hive_record() {
    trap '' PIPE XFSZ
    hive_name=$hive_dir/$1 hive_room=$2 hive_copy=${3:-/dev/null}
    hive_file=$hive_name hive_start=0 hive_total=0
    hive_identity self >"$hive_name.writer"
    set -- # The offsets of the segments that may be removed, oldest first.
    hive_dd_report=$(LC_ALL=C dd </dev/null 2>&1)
    exec 5>&1
    while hive_record_round; do
        hive_size=$(wc -c <"$hive_file")
        hive_whole=$((hive_start + ${hive_size:-0} == hive_total))
        [ "$hive_whole" = 1 ] || hive_room=0
        [ $((hive_total - hive_start)) -ge "$hive_room" ] || continue
        [ "${hive_size:-0}" -gt 0 ] || [ "$hive_start" = 0 ] || rm -f "$hive_file"
        hive_start=$hive_total hive_room=$hive_segment
        hive_file=$(printf '%s.%016d' "$hive_name" "$hive_start")
        true >>"$hive_file"
        set -- "$@" "$hive_start"
        [ "$hive_whole" = 0 ] || hive_wait_for_reader
        while [ $((hive_total - $1)) -gt "$hive_kept" ]; do
            rm -f "$(printf '%s.%016d' "$hive_name" "$1")"
            shift
        done
    done
    # An empty segment at the end shows that the one before it is short.
    [ "$hive_total" = "$hive_start" ] || [ $(($(wc -c <"$hive_file") + hive_start)) = "$hive_total" ] ||
        true >>"$(printf '%s.%016d' "$hive_name" "$hive_total")"
} 2>/dev/null

# Copies a limited number of reads, and adds their bytes to $hive_total. Fails at the end of stdin.
hive_record_round() {
    case $hive_dd_report in
    *bytes*) hive_counts=$(hive_copy_reads /dev/null 4>&1) ;;
    # A small BusyBox reports no bytes, so wc counts them, and its line follows those of dd.
    *) hive_counts=$({ hive_copy_reads /proc/self/fd/6 6>&1 | wc -c; } 4>&1) ;;
    esac
    case $hive_counts in
    *"records out"?[0-9]*)
        hive_bytes=${hive_counts##*records out?}
        hive_total=$((hive_total + ${hive_bytes%% *}))
        ;;
    *) exec tee -a "$hive_file" "$hive_copy" /dev/null ;; # dd was killed, or is missing.
    esac
    hive_counts=${hive_counts%% records in*}
    [ $((${hive_counts##*[!0-9+]})) = "$hive_reads" ]
}

# hive_copy_reads FILE: copy one round to the segment, the log, descriptor 5 and FILE, and put dd's
# report on descriptor 4. FILE always takes the bytes, since tee stops when it has no output left.
# dd passes on each read at once, and never reads more than it writes.
hive_copy_reads() {
    LC_ALL=C dd bs=32768 count="$hive_reads" 2>&4 | tee -a "$hive_file" "$hive_copy" "$1" >&5 4>&-
}

# A client that has reconnected reads from the segments. While it is there, it loses none of them.
hive_wait_for_reader() {
    while read -r hive_read <"$hive_name.read" && hive_alive client &&
        [ $((hive_total - hive_read)) -gt $((hive_kept / 2)) ]; do
        sleep 0.1
    done
}
