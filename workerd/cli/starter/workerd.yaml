# workerd's catalog: everything that a job may run. `workerd check` validates it,
# and `workerd reload` applies it. Relative paths start at this file's folder.

# spool: spool              # callers drop job files into its incoming/
# submitters: www-data      # a Unix group that may do so
# state: state              # the job store, the log and the control socket

# pool:
#   size: 4                 # default: one worker for each CPU
#   max_memory: 512MB       # replace a worker that grows past this

# metrics:
#   listen: 127.0.0.1:9939  # /metrics and /healthz; false turns them off

# env:                      # tasks see these, not the variables of your shell
#   APP_ENV: production

tasks:
  hello:
    call: tasks:hello       # the function hello in tasks.py
    timeout: 30s

  checksum:
    command: [sha256sum, --, "{path}"]   # an argument list; {path} comes from the job
    retries: 2

# schedules:
#   greeting: {task: hello, args: {name: morning}, cron: "0 8 * * *"}
