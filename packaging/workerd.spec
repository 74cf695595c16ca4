# Build with `make rpm`. Where python3 is older than 3.11, name another: PYTHON=/usr/bin/python3.12.
%global python %(realpath "${PYTHON:-/usr/bin/python3}")
# The compiled libraries come from wheels, which are shipped as their makers built them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.zstdio

Name:           workerd
Version:        %{workerd_version}
Release:        1%{?dist}
Summary:        Job daemon that runs JSON files dropped in a spool
License:        MIT
Source0:        workerd-%{version}.tar
AutoReqProv:    no
Requires:       %{python}
Requires:       /usr/bin/pkill
Requires:       systemd >= 252
Recommends:     logrotate

%description
Callers in any language drop a JSON file in a folder. workerd runs it in a
supervised pool of workers, keeps the outcome and exports Prometheus metrics.

This is not Cloudflare's JavaScript runtime of the same name.

%prep
%setup -q

%install
PYTHON=%{python} packaging/stage.sh %{buildroot}
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions
gzip -9n %{buildroot}/usr/share/man/man1/workerd.1

%pre
# Version 0.1.0 runs from the files that are about to be replaced.
if [ "$1" -gt 1 ] && [ -d /run/systemd/system ] && [ ! -d /usr/lib/workerd/running ]; then
    systemctl list-units --state=active,reloading,activating --plain --no-legend \
        workerd.service 'workerd@*.service' | cut -d ' ' -f 1 >>/run/workerd.upgrading
    xargs -r systemctl stop </run/workerd.upgrading
fi

%post
systemd-sysusers workerd.conf
systemd-tmpfiles --create workerd.conf

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop workerd.service 'workerd@*.service'
    fi
    rm -rf /usr/lib/workerd/running
    cd /etc/systemd/system
    rm -f ./*.wants/workerd.service ./*.wants/workerd@*.service workerd.service.d/allow-users.conf
fi

%postun
if [ "$1" = 0 ]; then
    echo "workerd leaves its user and groups, /var/lib/workerd*, /var/spool/workerd and /var/log/workerd"
fi

%posttrans
/usr/lib/workerd/after-install

%files
%license LICENSE
%dir /etc/workerd
%dir /etc/workerd/conf.d
%dir /etc/workerd/sites
%config(noreplace) /etc/workerd/workerd.yaml
%config(noreplace) /etc/logrotate.d/workerd
/usr/bin/workerd
/usr/lib/workerd
/usr/lib/systemd/system/workerd*.service
/usr/lib/sysusers.d/workerd.conf
/usr/lib/tmpfiles.d/workerd.conf
/usr/share/bash-completion/completions/workerd
/usr/share/zsh/site-functions/_workerd
/usr/share/php/Workerd.php
/usr/share/workerd
%doc /usr/share/doc/workerd
%doc /usr/share/man/man1/workerd.1.gz
