# The node's side of peer_ssh.py. Each file is replaced in one step, since nodes may share a home.
set -e
umask 077
folder=$HOME/.ssh/hive
mkdir -p "$folder"

# replace FILE: replaces the file with the content of stdin.
replace() {
    draft=$(mktemp "$folder/.XXXXXX")
    cat >"$draft"
    mv "$draft" "$1"
}

# Prints the cluster's key. If there is none yet, the key on stdin becomes the cluster's.
keep_key() {
    draft=$(mktemp "$folder/.XXXXXX")
    cat >"$draft"
    ln "$draft" "$folder/key" 2>/dev/null || true
    rm "$draft"
    cat "$folder/key"
}

# join PUBLIC_KEY CONFIG KNOWN_HOSTS, with the private key on stdin.
join() {
    replace "$folder/key"
    touch "$folder/known_hosts" "$HOME/.ssh/authorized_keys" "$HOME/.ssh/config"
    # A node's new host key is added before the config asks for it, and its old one goes afterwards.
    { cat "$folder/known_hosts" && printf %s "$3"; } | sort -u | replace "$folder/known_hosts"
    # Before 7.6, OpenSSH would refuse the whole file over `accept-new`.
    new=accept-new
    ssh -G -o StrictHostKeyChecking=$new 127.0.0.1 >/dev/null 2>&1 || new=no
    # OpenSSH takes ~ from the account and not from HOME, which some sites move.
    printf %s "$2" | sed "s/ accept-new\$/ $new/" | awk '{
        at = index($0, "\"~/")
        print at ? substr($0, 1, at) ENVIRON["HOME"] substr($0, at + 2) : $0
    }' | replace "$folder/config"
    printf %s "$3" | cat - "$folder/known_hosts" | awk -v given="$(printf %s "$3" | wc -l)" '
        NR <= given + 0 { current[$1] = 1; print; next }
        !($1 in current)
    ' | replace "$folder/known_hosts"

    keys=$HOME/.ssh/authorized_keys
    if ! grep -qxF "$1 hive-cluster" "$keys"; then
        { awk '$NF != "hive-cluster"' "$keys" && echo "$1 hive-cluster"; } | replace "$keys"
    fi
    # The Include goes first, where none of the user's Host lines restricts it.
    include="Include \"$folder/config\""
    if ! grep -qxF "$include" "$HOME/.ssh/config"; then
        { printf '%s\n' "$include" && cat "$HOME/.ssh/config"; } | replace "$HOME/.ssh/config"
    fi
}
