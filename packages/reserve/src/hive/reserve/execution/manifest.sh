# Functions that tell what a program has written in the current folder, and that send it.
# They need GNU tools.
# A file counts as unchanged only if its contents are, since some file systems keep whole seconds
# and a program can set a time back. Every record ends with a NUL.

export LC_ALL=C
hive_manifest=.hive-unpacked

# Runs find on everything but the manifest, and the compiled code that Python and Numba cache.
hive_find() {
    find . -ignore_readdir_race -mindepth 1 ! -path "./$hive_manifest" \
        ! \( -type d -name __pycache__ \) \
        ! \( -type f -path '*/__pycache__/*' \( -name '*.pyc' -o -name '*.nb[ci]' \) \) "$@"
}

# hive_is_idle FOLDER: succeeds unless a process works in the folder, and so may yet write there.
# The processes of a run that has just ended get a moment to exit.
hive_is_idle() {
    hive_real=$(cd "$1" && pwd -P) || return
    for hive_pause in 0 0.2 0.8 2; do
        sleep "$hive_pause"
        find /proc/[0-9]*/cwd -maxdepth 0 -printf '//%l/\n' 2>/dev/null |
            grep -aqF "//$hive_real/" || return 0
    done
    return 1
}

# Prints the metadata of each entry. Its path follows the last "//", which no path contains.
hive_metadata() {
    hive_find \( -type d -printf 'd //%p\0' -o -printf '%y %m %s %T@ %l //%p\0' \) | sort -z
}

# Prints the checksum of each file.
hive_checksums() {
    hive_find -type f -print0 | xargs -0r sha256sum | tr '\n' '\0' | sort -z
}

hive_write_manifest() {
    { hive_metadata && hive_checksums; } >"$hive_manifest"
}

# hive_digest COMMAND...: prints a digest of the command's output. Fails on any error message.
hive_digest() {
    hive_sum=$({ "$@" | sha256sum; } 2>&1) && [ ${#hive_sum} = 67 ] && echo "${hive_sum%% *}"
}

# Prints the two digests that hive_matches takes.
hive_fingerprint() {
    hive_digest hive_metadata && hive_digest hive_checksums
}

# hive_matches METADATA CHECKSUMS: succeeds if the folder still has this fingerprint. The metadata
# comes first, so that large results are never read.
hive_matches() {
    [ -n "$1" ] && [ "$(hive_digest hive_metadata)" = "$1" ] &&
        [ -n "$2" ] && [ "$(hive_digest hive_checksums)" = "$2" ]
}

# Succeeds only if the folder is proved to be as it was unpacked.
hive_is_unchanged() {
    [ -s "$hive_manifest" ] &&
        hive_matches "$(hive_digest grep -az // "$hive_manifest")" \
            "$(hive_digest grep -azv // "$hive_manifest")"
}

# Prints the records on stdin that the manifest lacks.
hive_not_in_manifest() {
    cat "$hive_manifest" "$hive_manifest" - | sort -z | uniq -zu
}

# Prints the path of each entry that is new or has changed.
hive_written() {
    if [ ! -s "$hive_manifest" ]; then
        hive_written_by_time
        return
    fi
    hive_metadata | hive_not_in_manifest | sed -z 's|.*//||'
    hive_metadata | cat "$hive_manifest" - | sort -z | uniq -zd | sed -zn 's|^f .*//||p' |
        xargs -0r sha256sum | tr '\n' '\0' | hive_not_in_manifest | tr '\0' '\n' |
        while IFS= read -r hive_line; do
            # sha256sum escapes a name that has a backslash or a line break, as printf reads it.
            printf '%b\0' "${hive_line#*  }"
        done
}

# A folder from an earlier release has an empty manifest, whose time tells when it was unpacked.
# Where times are whole seconds, or the manifest is gone, any file may be a result.
hive_written_by_time() {
    case $(find "$hive_manifest" -printf %T@ 2>/dev/null) in
    *.*[1-9]*) hive_find ! -type d -cnewer "$hive_manifest" -print0 ;;
    *) hive_find ! -type d -print0 ;;
    esac
}

hive_pack() {
    tar -czf - --warning=no-file-ignored --warning=no-file-removed "$@"
}

hive_pack_written() {
    hive_written | hive_pack --no-recursion --null -T -
}

# hive_text_checksums PATH...: prints "checksum size path" for the text files there. The client is
# waiting for its first byte, so this takes the last changed ones first, and stops after five seconds.
hive_text_checksums() {
    find "$@" -type f -printf '%C@ %p\0' | sort -zrn | cut -z -d ' ' -f 2- |
        timeout 5 sh -c 'xargs -0r grep -IlZ "" | xargs -0r cksum'
} 2>/dev/null

# hive_has_only_grown FILE: succeeds if the file still starts with what $hive_texts recorded of it.
hive_has_only_grown() {
    hive_before=$(printf '%s\n' "$hive_texts" | hive_file=$1 awk '
        substr($0, length($1 $2) + 3) == ENVIRON["hive_file"] { print $1, $2; exit }')
    [ -n "$hive_before" ] && [ "$(head -c "${hive_before#* }" -- "$1" | cksum)" = "$hive_before" ]
}

# hive_send COMMAND...: runs a command that packs files, and fails on any error message, such as for
# a file that shrank or an unreadable folder. A text file may grow while it is read, as the log
# of a running job does. After any other change, a file would arrive as a mix of two versions.
hive_send() {
    {
        hive_errors=$("$@" 2>&1 >&4)
        hive_status=$?
    } 4>&1
    printf '%s\n' "$hive_errors" | while IFS= read -r hive_line; do
        hive_name=${hive_line#tar: }
        # tar escapes a name as printf reads it, and puts a backslash before each colon too.
        hive_name=$(printf %s "${hive_name%: file changed as we read it}" | sed 's/\\:/:/g')
        hive_name=$(printf %b "$hive_name")
        [ -z "$hive_line" ] || [ -d "$hive_name" ] || hive_has_only_grown "$hive_name" ||
            { printf '%s\n' "$hive_line" >&2 && exit 2; }
    done && [ "$hive_status" -le 1 ]
}

hive_send_paths() {
    hive_texts=$(hive_text_checksums "$@")
    hive_send hive_pack --no-unquote "$@"
}

hive_send_written() {
    hive_texts=$(hive_text_checksums .)
    hive_send hive_pack_written
}
