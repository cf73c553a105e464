# Runs in the program's shell after the setup line, and sets each socket interface that the user has
# not. A variable would override NCCL's own files, so a setting in those counts as the user's too.

if [ -n "${HIVE_INTERFACE-}" ]; then
    export GLOO_SOCKET_IFNAME="${GLOO_SOCKET_IFNAME-$HIVE_INTERFACE}"
    export TP_SOCKET_IFNAME="${TP_SOCKET_IFNAME-$HIVE_INTERFACE}"
    grep -qs '^ *NCCL_SOCKET_IFNAME *=' "${NCCL_CONF_FILE:-${HOME-}/.nccl.conf}" /etc/nccl.conf ||
        export NCCL_SOCKET_IFNAME="${NCCL_SOCKET_IFNAME-${HIVE_NCCL_INTERFACE-}}"
fi
unset HIVE_INTERFACE HIVE_NCCL_INTERFACE
