# Run as root with a deadline in seconds since 1970, or "none": sets the node's timer.
# HIVE_ROOT is a prefix for every path, as DESTDIR is for make.
set -eu
root=${HIVE_ROOT-}
state=$root/var/lib/hive
units=$root/etc/systemd/system

if [ "$1" = none ]; then
    rm -f "$state/deadline"
    exit
fi

mkdir -p "$state" "$units" "$root/run"
# Two machines may do this at once.
exec 9>"$root/run/hive-lifetime.lock"
flock 9
echo "$1" >"$state/deadline.new"
mv "$state/deadline.new" "$state/deadline"
: >"$root/run/hive-deadline-set"

# A node that boots past its deadline would stop before `start` could reach it. So it gets 15
# minutes, unless the deadline was set during this boot: /run is emptied in between.
cat >"$state/lifetime.new" <<SCRIPT
#!/bin/sh
[ -s "$state/deadline" ] || exit 0
[ "\$(date +%s)" -ge "\$(cat "$state/deadline")" ] || exit 0
[ -e "$root/run/hive-deadline-set" ] || [ "\$(cut -d. -f1 "$root/proc/uptime")" -ge 900 ] || exit 0
exec shutdown -h now "hive: this node has reached its max_lifetime."
SCRIPT
mv "$state/lifetime.new" "$state/lifetime"

cat >"$units/hive-lifetime.service" <<UNIT
[Unit]
Description=Stop this node once its max_lifetime has passed

[Service]
Type=oneshot
ExecStart=/bin/sh $state/lifetime
UNIT

cat >"$units/hive-lifetime.timer" <<UNIT
[Unit]
Description=Check this node's max_lifetime every minute

[Timer]
OnCalendar=minutely
AccuracySec=1s

[Install]
WantedBy=timers.target
UNIT

systemctl daemon-reload
systemctl enable hive-lifetime.timer
systemctl start hive-lifetime.timer
