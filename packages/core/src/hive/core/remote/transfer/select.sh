# Goes to $root, and sets "$@" to $name or, if nothing has that name, to what $pattern matches.
# shellcheck disable=SC2154

missing() {
    echo "$1" >&2
    exit 2
}

[ -d "$root" ] || missing "$root does not exist"
cd "$root" 2>/dev/null || missing "$root is not open to you"
set -- "./$name"
if [ ! -e "$1" ]; then
    [ -n "$pattern" ] || missing "${root%/}/$name does not exist"
    # With no separators, the shell does nothing to the pattern but match it.
    IFS=
    # shellcheck disable=SC2086
    set -- ./$pattern
    unset IFS
    [ -e "$1" ] || [ -h "$1" ] || missing "nothing matches ${root%/}/$name"
fi
