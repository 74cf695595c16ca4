#!/bin/sh
# A daemon goes on importing modules and starting workers for as long as it runs. So it runs from a
# copy of its version, which outlasts an upgrade. The copy is made of hard links, and takes no space
# until then.
set -eu
cd /usr/lib/workerd
install -d running
copy=$(mktemp -d running/XXXXXXXX)
chmod 755 "$copy"
cp -al bin lib pyvenv.cfg "$copy"
ln -sf "$(realpath bin/workerd-python)" "$copy/bin/workerd-python" # it may be a relative link
ln -sfn "${copy#running/}" running/next
mv -T running/next running/newest

for old in running/????????; do
    if [ "$old" != "$copy" ] && ! grep -qsF "/workerd/$old/" /proc/[0-9]*/maps; then
        rm -r "$old"
    fi
done

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
systemctl list-units --state=active,reloading --plain --no-legend \
    workerd.service 'workerd@*.service' | while read -r unit _; do
    echo "$unit restarts as soon as no job is running"
    systemctl kill --kill-whom=main --signal=USR2 "$unit" || true
done
# Version 0.1.0 cannot outlast an upgrade, so it was stopped.
if [ -f /run/workerd.upgrading ]; then
    xargs -r systemctl start </run/workerd.upgrading || true
    rm /run/workerd.upgrading
fi
