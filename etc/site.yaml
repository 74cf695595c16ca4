# The catalog of one site. As /etc/workerd/sites/shop.yaml, `systemctl start workerd@shop` runs it
# as the user shop, and makes /var/lib/workerd-shop for it.

user: shop                    # so that `workerd check` by root loads no task code as root
spool: /var/lib/workerd-shop/spool
state: /var/lib/workerd-shop/state
# submitters: shop            # a group that shop is in, if other users drop jobs too
# path: [/srv/shop/current]

metrics:
  listen: 127.0.0.1:9940      # each site needs a port of its own, or `false`

tasks:
  test:
    builtin: test
