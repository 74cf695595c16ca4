#!/bin/sh
# Process 1 of a box's new namespaces: lay a throwaway root over IMAGE, then become systemd in it.
set -eu
image=$1 scratch=$2
mount -t tmpfs tmpfs "$scratch"
cd "$scratch"
mkdir changes work root
mount -t overlay overlay -o "lowerdir=$image,upperdir=changes,workdir=work" root
cd root

# The kernel's settings belong to the machine, so the box gets them read-only.
mount -t proc proc proc
mount -o bind,ro proc/sys proc/sys
[ ! -e proc/sysrq-trigger ] || mount -o bind,ro proc/sysrq-trigger proc/sysrq-trigger
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

mount -t tmpfs -o mode=0755 tmpfs dev
for device in null zero full random urandom tty; do cp -a "/dev/$device" dev; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

mkdir machine
pivot_root . machine
cd /
/bin/umount --lazy machine
/bin/mount --make-rshared /
exec /usr/bin/env container=workerd-tests /lib/systemd/systemd --unit=multi-user.target
