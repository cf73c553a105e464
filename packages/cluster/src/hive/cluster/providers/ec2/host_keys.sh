# Run as root: makes the node's own host key, unless it has one. It never replaces or removes a key.
# sshd looks for this file by default. HIVE_ROOT is a prefix for every path, as in lifetime.sh.
set -eu
key=${HIVE_ROOT-}/etc/ssh/ssh_host_ecdsa_key

# cloud-init and several clients may do this at once.
exec 9>"${HIVE_ROOT-}/run/hive-host-key.lock"
flock 9
if [ ! -e "$key" ]; then
    rm -f "$key.new" "$key.pub"
    ssh-keygen -q -t ecdsa -b 256 -N '' -C '' -f "$key.new"
    rm "$key.new.pub"
    # A key that clients trust must survive a crash.
    sync "$key.new"
    mv "$key.new" "$key"
fi
if [ ! -s "$key.pub" ]; then
    ssh-keygen -y -f "$key" >"$key.new.pub"
    chmod 644 "$key.new.pub"
    mv "$key.new.pub" "$key.pub"
    sync "${key%/*}"
fi
