#!/bin/sh
# `workerd run` for the units, from the copy of the newest version that no upgrade will change.
set -eu
copy=$(realpath /usr/lib/workerd/running/newest)
exec "$copy/bin/workerd-python" -I -m workerd run "$@"
