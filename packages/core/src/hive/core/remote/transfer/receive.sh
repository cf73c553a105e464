# Unpacks stdin into the folder $staging, and moves the files to $root once all of them are there.
# So a broken copy replaces nothing, and nobody ever reads half a file.
# shellcheck disable=SC2154,SC3043

# merge FOLDER: a folder that $root lacks moves whole, and files move a few hundred at a time.
merge() {
    local folder="$1" child
    set --
    for child in "$folder"/* "$folder"/.[!.]* "$folder"/..?*; do
        if [ -d "$child" ] && [ ! -h "$child" ] && [ -d "$root/$child" ]; then
            merge "$child" || return
        elif [ -e "$child" ] || [ -h "$child" ]; then
            set -- "$@" "$child"
        fi
        if [ $# -ge 200 ]; then
            mv -f "$@" "$root/$folder/" || return
            set --
        fi
    done
    [ $# = 0 ] || mv -f "$@" "$root/$folder/"
}

[ -d "$root" ] || mkdir -p "$root" || exit
[ -w "$root" ] || { echo "$root is not open to you for writing" >&2; exit 1; }
mkdir -m 700 "$staging" || exit
trap 'rm -rf "$staging"' EXIT
trap 'exit 1' HUP INT PIPE TERM
# GNU tar then moves 64 KiB at a time, not 10. Other tars ignore the variable.
cd "$staging" && TAR_OPTIONS=-b128 tar -xpof - || exit
# tar takes input that breaks off between two files for a whole archive.
[ -e complete ] || { echo "the copy broke off" >&2; exit 1; }
[ -d files ] || exit 0
cd files || exit

# A node that shares this folder may make a subfolder just before we do. The next try merges it.
for _ in 1 2 3 4 5; do
    merge . 2>/dev/null && exit
done
merge .
