#!/bin/sh
# Lay out the files that the .deb and the RPM share: stage.sh ROOT, from the source's top folder.
# PYTHON is the interpreter that the package will depend on.
set -eu
umask 022
root=$1
python=$(realpath "${PYTHON:-/usr/bin/python3}")
home=/usr/lib/workerd
doc=$root/usr/share/doc/workerd
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m venv "$scratch/tools"
pip() {
    "$scratch/tools/bin/pip" install --quiet --no-compile --constraint requirements.lock "$@"
}

# workerd's libraries are private, and come before those of the system, which tasks can import too.
"$python" -m venv --without-pip --system-site-packages "$root$home"
libraries=$(echo "$root$home"/lib/python*/site-packages)
pip --target "$libraries" '.[notify,postgres]'
rm -rf "${libraries:?}/bin" "$libraries"/workerd-*.dist-info/direct_url.json "$root$home/include"
rm -rf "$libraries/apsw/sqlite_extra_binaries" # SQLite's tools, which workerd does not use
find "$libraries" -name '*.py' -exec chmod 644 {} +
sed -i '/^command = /d' "$root$home/pyvenv.cfg"
# Package tools change the times of files, which would make ordinary bytecode look stale.
"$python" -m compileall -q -j 0 --invalidation-mode unchecked-hash -s "$root" -p / "$libraries"

pip argparse-manpage shtab
PYTHONPATH=$libraries "$scratch/tools/bin/python" -B packaging/manuals.py "$root/usr/share"

# This bin/ leads the PATH of tasks, where `python3` must still mean the system's.
rm "$root$home"/bin/*
ln -s "$python" "$root$home/bin/workerd-python"
install -d "$root/usr/bin"
cat >"$root/usr/bin/workerd" <<END
#!$home/bin/workerd-python -I
from workerd.cli import main

raise SystemExit(main())
END
chmod 755 "$root/usr/bin/workerd"
install packaging/run-service.sh "$root$home/run-service"
install packaging/after-install.sh "$root$home/after-install"

put() { install -D -m 644 "$1" "$root$2"; }
put etc/workerd.yaml /etc/workerd/workerd.yaml
install -d "$root/etc/workerd/conf.d" "$root/etc/workerd/sites"
put packaging/workerd.logrotate /etc/logrotate.d/workerd
put systemd/workerd.sysusers /usr/lib/sysusers.d/workerd.conf
put systemd/workerd.tmpfiles /usr/lib/tmpfiles.d/workerd.conf
install -D -m 644 -t "$root${UNIT_FOLDER:-/usr/lib/systemd/system}" systemd/*.service
put systemd/allow-users.conf /usr/share/workerd/allow-users.conf
put workerd/php/Workerd.php /usr/share/php/Workerd.php
put etc/site.yaml /usr/share/workerd/site.yaml
put packaging/supervisor.conf /usr/share/workerd/supervisor.conf
install -D -m 644 -t "$root/usr/share/workerd/prometheus" etc/prometheus/*.yml
install -D -m 644 -t "$root/usr/share/workerd/grafana" etc/grafana/*.yml
put etc/grafana/workerd.json /usr/share/workerd/grafana/dashboards/workerd.json
put README.md /usr/share/doc/workerd/README.md
cp -r docs "$doc/docs"
