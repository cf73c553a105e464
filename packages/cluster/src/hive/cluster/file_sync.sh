# The node's side of file_sync.py. Each function reads paths from stdin, each ended by a NUL.
cd || exit

# Prints a word for each path, ended by a NUL. A link's word has its target. A path is `other` if
# it cannot be compared, or if a file is in the place of its folder.
kinds() {
    # shellcheck disable=SC2016
    xargs -0 sh -c 'for path; do
        if [ -h "$path" ]; then printf "link:%s\0" "$(readlink "$path")"
        elif [ -f "$path" ] && [ -r "$path" ]; then printf "file\0"
        elif [ -d "$path" ]; then printf "folder\0"
        elif [ -e "$path" ]; then printf "other\0"
        else
            until [ -e "${path:-/}" ] || [ -h "$path" ]; do path=${path%/*}; done
            if [ -d "$path/" ]; then printf "missing\0"; else printf "other\0"; fi
        fi
    done' sh
}

# Prints a line for each file, which begins with its SHA-256.
digests() {
    if command -v sha256sum >/dev/null; then xargs -0 sha256sum; else xargs -0 shasum -a 256; fi
}
