# Finds the network interface on which a rank talks to its peers. Left to itself, Gloo listens where
# the host's name leads, which Debian's /etc/hosts makes 127.0.1.1, and NCCL takes the first it finds.

# Prints the address that $1 is or stands for. A name that leads to loopback here is of no use.
hive_resolve() {
    case $1 in
    *:*) echo "$1" ;;
    *[!0-9.]*) getent ahosts "$1" | awk '$1 !~ /^127\./ && $1 != "::1" { print $1; exit }' ;;
    *) echo "$1" ;;
    esac
}

# Prints the interface that has the address $1, by its label if that is an alias such as eth0:1.
hive_interface_with() {
    [ -z "$1" ] || ip -o address show to "$1" | awk '{
        for (i = 5; i <= NF; i++) if (index($i, $2 ":") == 1) $2 = $i
        sub(/\\$/, "", $2)
        print $2
        exit
    }'
}

# Prints the interface that leads to the address $1. Many containers have no `ip`, but all have the
# IPv4 routes in /proc, with each address as a little-endian hexadecimal number.
hive_interface_to() {
    if command -v ip >/dev/null; then
        ip route get "$1" | sed -n 's/.* dev \([^ ]*\).*/\1/p'
    elif [ "${1#127.}" != "$1" ]; then
        [ ! -r /proc/net/route ] || echo lo
    else
        awk -v address="$1" '
            function digit(hex, at) { return index("0123456789ABCDEF", substr(hex, at, 1)) - 1 }
            function number(hex,  at, sum) {
                for (at = 7; at > 0; at -= 2) sum = sum * 256 + digit(hex, at) * 16 + digit(hex, at + 1)
                return sum
            }
            BEGIN {
                if (split(address, byte, ".") != 4) exit
                to = ((byte[1] * 256 + byte[2]) * 256 + byte[3]) * 256 + byte[4]
            }
            NR > 1 && (size = 2 ^ 32 - number($8)) && to >= number($2) && to < number($2) + size {
                if (!name || size < least) { name = $1; least = size }
            }
            END { if (name) print name }' /proc/net/route
    fi
}

# hive_interface OWN PEER: prints the interface that has the address at which the peers reach this
# rank. Behind NAT none has it, and the route to a peer decides.
hive_interface() (
    hive_name=$(hive_interface_with "$(hive_resolve "$1")")
    echo "${hive_name:-$(hive_interface_to "$(hive_resolve "$2")")}"
) 2>/dev/null

# Exports the defaults that interface_defaults.sh applies once the user's own settings are made.
# shellcheck disable=SC2154
hive_choose_interface() {
    HIVE_INTERFACE=$(PATH=$PATH:/usr/sbin:/sbin && hive_interface "$HIVE_ADDRESS" "$HIVE_PEER_ADDRESS")
    # NCCL takes a name as a prefix unless "=" comes first.
    HIVE_NCCL_INTERFACE=$HIVE_INTERFACE
    if [ -n "$HIVE_INTERFACE" ] && grep -qs "^ *${HIVE_INTERFACE}[^:]" /proc/net/dev; then
        HIVE_NCCL_INTERFACE="=$HIVE_INTERFACE"
    fi
    export HIVE_INTERFACE HIVE_NCCL_INTERFACE
    unset HIVE_ADDRESS HIVE_PEER_ADDRESS
}
