#!/bin/sh
# Build a package for this machine's system and Python: build.sh deb|rpm [FOLDER], default dist/.
set -eu
case ${1:-} in deb | rpm) ;; *) echo "usage: $0 deb|rpm [FOLDER]" >&2 && exit 2 ;; esac
top=$(realpath "$(dirname "$0")/..")
out=$(realpath -m "${2:-$top/dist}")
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$top/workerd/__init__.py")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"

tar -C "$top" -cf "$scratch/workerd-$version.tar" --exclude __pycache__ \
    --transform "s,^,workerd-$version/," \
    LICENSE README.md pyproject.toml requirements.lock docs etc packaging systemd workerd

if [ "$1" = rpm ]; then
    rpmbuild -bb --define "_topdir $scratch" --define "_sourcedir $scratch" \
        --define "workerd_version $version" "$top/packaging/workerd.spec"
    cp "$scratch"/RPMS/*/*.rpm "$out"
    exit
fi

tar -C "$scratch" -xf "$scratch/workerd-$version.tar"
cd "$scratch/workerd-$version"
cp -r packaging/debian .
cp packaging/workerd.init debian/
cat >debian/changelog <<END
workerd ($version) unstable; urgency=medium

  * Built from the source of workerd $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END
dpkg-buildpackage --build=binary --no-sign
cp "$scratch"/*.deb "$out"
