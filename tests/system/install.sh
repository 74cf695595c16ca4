#!/bin/sh
# Install the missing Debian packages of a list: by default, packages.txt. Tests start each server.
set -eu
missing=
for package in $(grep -v '^#' "${1:-$(dirname "$0")/packages.txt}"); do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
if [ -n "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi
