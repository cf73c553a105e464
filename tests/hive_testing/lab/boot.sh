# The first process of a host. It gives the host its own name, users, homes and /tmp, starts sshd
# when told that the network is up, and lives until its stdin closes.
# Arguments: the host's name, its folder, the lab's folder, and the folders that its users must reach.
set -e
name=$1 own=$2 lab=$3
shift 3

hostname "$name"
mount -t tmpfs -o mode=755 run /run
mkdir -p /run/sshd /run/kept
mkdir -p -m 1777 /run/gpus/processes
cp "$lab"/etc/* "$own/hosts" /run
cat /proc/sys/kernel/random/uuid >/run/boot_id
head -c 8 /dev/zero >/run/clock
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
for file in passwd group hosts; do mount --bind "/run/$file" "/etc/$file"; done
mount --bind "$lab/ledger" /mnt

# Python and the checkout may lie in /home, /tmp or /root, which the host must not share.
mkdir /run/kept/home /run/kept/bin
mount --bind "$own/bin" /run/kept/bin
mount --bind "$own/home" /run/kept/home
for folder; do mkdir -p "/run/kept/paths$folder" && mount --bind "$folder" "/run/kept/paths$folder"; done
mount --bind /run/kept/home /home
mount -t tmpfs -o mode=1777 tmp /tmp
mount -t tmpfs -o mode=755 root /root
for folder; do mkdir -p "$folder" && mount --bind "/run/kept/paths$folder" "$folder"; done
mount --bind /run/kept/bin /usr/local/bin # Last, since Python's folder may be /usr.

cd /
echo mounted
read -r _
/usr/sbin/sshd -f /run/sshd_config -E /run/sshd.log
echo booted
# Bash collects the orphans that it inherits.
while read -r _; do :; done
