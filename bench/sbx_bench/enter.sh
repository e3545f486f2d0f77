#!/bin/sh
# Usage: enter.sh ROOT FIXTURES COMMAND...
# Runs as PID 1 of new namespaces. Makes ROOT the root, so that a server can use fixed paths
# such as /sbx/homes and still write nowhere else, and then becomes COMMAND.
# With SHOW_CGROUPS set, the machine's cgroups are there, read-only.
set -eu
cd "$1"
mount --bind . .
cd "$1"
mkdir -p dev home opt/bench proc run sys tmp var/tmp old
chmod 1777 tmp var/tmp

for name in bin etc lib lib32 lib64 libx32 sbin usr; do
    if [ -L "/$name" ]; then
        cp -P "/$name" "$name"
    elif [ -d "/$name" ]; then
        mkdir -p "$name"
        mount --rbind -o ro "/$name" "$name"
    fi
done
mount --bind -o ro "$2" opt/bench
mount --rbind /dev dev
mount -t tmpfs tmpfs dev/shm
mount -t sysfs -o ro sysfs sys
if [ -n "${SHOW_CGROUPS:-}" ]; then
    mount --rbind /sys/fs/cgroup sys/fs/cgroup
    findmnt --submounts --list --noheadings --output=TARGET "$1/sys/fs/cgroup" |
        xargs -r -d '\n' -n 1 mount -o remount,bind,ro
fi
mount -t proc proc proc

pivot_root . old
umount --lazy /old
cd /scratch
shift 2
exec "$@"
