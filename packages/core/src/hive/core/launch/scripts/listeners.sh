# Lists the node's listening TCP sockets, one a line: "ADDRESS:PORT SOCKET_ID UID HELD", where HELD
# is 1 if one of the processes in $1 has the socket open. ADDRESS:PORT is in the hexadecimal of
# /proc/net/tcp, or as lsof prints it after a "=".

# shellcheck disable=SC2046,SC2086
hive_listeners_from_proc() {
    {
        [ -z "$1" ] || LC_ALL=C ls -ln $(printf '/proc/%s/fd/ ' $1)
        cat /proc/net/tcp /proc/net/tcp6
    } 2>/dev/null | LC_ALL=C awk '
        $(NF > 1 ? NF - 1 : 0) == "->" && $NF ~ /socket:\[[0-9]+\]/ {
            gsub(/[^0-9]/, "", $NF)
            held[$NF]
        }
        $1 ~ /^[0-9]+:$/ && $4 == "0A" { print $2, $10, $8, ($10 in held) }'
}

# For macOS. It shows only the sockets of this account.
hive_listeners_from_lsof() {
    lsof -nP -iTCP -sTCP:LISTEN -F pudtn 2>/dev/null | awk -v pids=" $1 " '
        { field = substr($0, 1, 1); value[field] = substr($0, 2) }
        field == "n" {
            sub(/^\*/, value["t"] == "IPv6" ? "[::]" : "0.0.0.0", value["n"])
            print "=" value["n"], value["d"], value["u"], (index(pids, " " value["p"] " ") > 0)
        }'
}

hive_listeners() {
    id -u
    if [ -r /proc/net/tcp ]; then hive_listeners_from_proc "$1"; else hive_listeners_from_lsof "$1"; fi
}
