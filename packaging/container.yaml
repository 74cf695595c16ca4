# The image's catalog. Mount files with tasks in /etc/workerd/conf.d, or a catalog over this one.
spool: /var/spool/workerd
state: /var/lib/workerd
path: [/app]
include: [conf.d/*.yaml]

metrics:
  listen: 0.0.0.0:9939        # reachable only as far as the container's port is published

tasks:
  test:
    builtin: test
