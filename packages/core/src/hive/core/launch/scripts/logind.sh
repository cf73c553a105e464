# Prints which of systemd-logind's settings would harm this user's processes after they log out.

if command -v loginctl >/dev/null && ! loginctl show-user "$(id -u)" | grep -qx Linger=yes; then
    hive_harms='KillUserProcesses|RemoveIPC'
    [ "$(id -u)" != 0 ] || hive_harms=KillUserProcesses
    loginctl show-session | grep -Ex "($hive_harms)=yes"
fi 2>/dev/null
true
