# For `promtool test rules`. Hosts a and b share the store "shared"; c and d each have their own.
rule_files: [../../etc/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a daemon that stays down pages, and a restart does not
    interval: 1m
    input_series:
      - {series: 'up{job="workerd", instance="a"}', values: 1 0x9}
      - {series: 'up{job="workerd", instance="b"}', values: 1 1 1 1 1 0 1x4}
      - {series: 'up{job="node", instance="c"}', values: 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: WorkerdDown
        exp_alerts:
          - exp_labels: {severity: critical, job: workerd, instance: a}
            exp_annotations: {summary: workerd on a does not answer}
      - {eval_time: 10m, alertname: WorkerdNotScraped}

  - name: a misnamed scrape job is noticed
    interval: 1m
    input_series:
      - {series: 'up{job="jobs", instance="a"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: WorkerdNotScraped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No scrape job's name starts with workerd, so WorkerdDown cannot fire

  - name: troubles of one host name that host
    interval: 1m
    input_series:
      - {series: 'workerd_healthy{instance="a", part="store"}', values: 0x30}
      - {series: 'workerd_healthy{instance="a", part="pool"}', values: 1x18 0 0}
      - {series: 'workerd_worker_restarts_total{instance="a", reason="crash"}', values: 0+1x30}
      - {series: 'workerd_worker_restarts_total{instance="b", reason="crash"}', values: 0x15 3x15}
      - {series: 'workerd_worker_restarts_total{instance="b", reason="max_jobs"}', values: 0+9x30}
      - {series: 'workerd_spool_rejected_total{instance="a"}', values: 0x15 1x15}
      - {series: 'workerd_spool_rejected_total{instance="b"}', values: 7x30}
      - {series: 'workerd_workers_target{instance="a"}', values: 2x30}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0+60x30}
      - {series: 'process_start_time_seconds{instance="not-workerd"}', values: 0+60x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: WorkerdUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, part: store}
            exp_annotations: {summary: The store of workerd on a does not work}
      - eval_time: 20m
        alertname: WorkerdCrashLoop
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, reason: crash}
            exp_annotations: {summary: Workers on a keep dying}
      - eval_time: 20m
        alertname: WorkerdRejectedFiles
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: workerd on a rejected job files}
      - eval_time: 20m
        alertname: WorkerdRestarting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The daemon on a keeps starting anew}

  - name: a pool in trouble is named, and one without workers is in none
    interval: 1m
    input_series:
      - {series: 'workerd_pool_healthy{instance="a", pool="ml"}', values: 1 0x9}
      - {series: 'workerd_pool_healthy{instance="a", pool="default"}', values: 1x10}
      - {series: 'workerd_pool_workers_target{instance="a", pool="default"}', values: 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: WorkerdPoolBroken
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: ml}
            exp_annotations: {summary: Pool ml on a cannot run some of its tasks}

  - name: a lack of progress pages once, with its queue or pool, and a short burst does not
    interval: 1m
    input_series:
      - {series: 'workerd_healthy{instance="a", part="progress"}', values: 0x10}
      - {series: 'workerd_queue_stalled{instance="a", queue="mail"}', values: 1x10}
      - {series: 'workerd_queue_stalled{instance="a", queue="default"}', values: 0x10}
      - {series: 'workerd_pool_failing{instance="a", pool="ml", outcome="timeout"}', values: 1x10}
      - {series: 'workerd_pool_failing{instance="a", pool="shop", outcome="crash"}', values: 0x3 1 1 0x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: WorkerdUnhealthy}
      - eval_time: 5m
        alertname: WorkerdJobsNotStarting
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, queue: mail}
            exp_annotations: {summary: "Jobs of queue mail do not start on a, though a worker is free"}
      - eval_time: 5m
        alertname: WorkerdPoolFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pool: ml, outcome: timeout}
            exp_annotations: {summary: Jobs of pool ml on a keep ending in a timeout}

  - name: a disk pages when nearly full or filling fast, and not when merely well used
    interval: 1m
    input_series:
      - {series: 'workerd_disk_free_bytes{instance="a", folder="state"}', values: 40x30}
      - {series: 'workerd_disk_free_bytes{instance="b", folder="state"}', values: 290-3x30}
      - {series: 'workerd_disk_free_bytes{instance="c", folder="state"}', values: 150x30}
      - {series: 'workerd_disk_size_bytes{instance="a", folder="state"}', values: 1000x30}
      - {series: 'workerd_disk_size_bytes{instance="b", folder="state"}', values: 1000x30}
      - {series: 'workerd_disk_size_bytes{instance="c", folder="state"}', values: 1000x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: WorkerdDiskFilling
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, folder: state}
            exp_annotations: {summary: The disk of the state on a is filling up}
          - exp_labels: {severity: critical, instance: b, folder: state}
            exp_annotations: {summary: The disk of the state on b is filling up}

  - name: a shared store alerts once, stores of their own each, and a pause is no stall
    interval: 1m
    input_series:
      - &a {series: 'workerd_store_info{instance="a", store="shared"}', values: 1x60}
      - &b {series: 'workerd_store_info{instance="b", store="shared"}', values: 1x60}
      - &c {series: 'workerd_store_info{instance="c", store="c-1"}', values: 1x60}
      - &d {series: 'workerd_store_info{instance="d", store="d-1"}', values: 1x60}
      - {series: 'workerd_queue_oldest_seconds{instance="a", queue="mail"}', values: 0+60x60}
      - {series: 'workerd_queue_oldest_seconds{instance="b", queue="mail"}', values: 0+60x60}
      - {series: 'workerd_queue_oldest_seconds{instance="c", queue="mail"}', values: 0+60x60}
      - {series: 'workerd_queue_oldest_seconds{instance="d", queue="mail"}', values: 3000+60x60}
      - {series: 'workerd_queue_paused{instance="c", queue="mail"}', values: 0x60}
      - {series: 'workerd_queue_paused{instance="d", queue="mail"}', values: 1x60}
      # Only b serves the shared queue, which is enough.
      - {series: 'workerd_task_wait_seconds_count{instance="a", queue="mail"}', values: 0x60}
      - {series: 'workerd_task_wait_seconds_count{instance="b", queue="mail"}', values: 0+5x60}
      - {series: 'workerd_task_wait_seconds_count{instance="c", queue="mail"}', values: 9x60}
    alert_rule_test:
      - {eval_time: 8m, alertname: WorkerdOldJobs}
      - eval_time: 20m
        alertname: WorkerdOldJobs
        exp_alerts:
          - exp_labels: {severity: warning, store: shared, queue: mail}
            exp_annotations: {summary: A job in queue mail of shared has waited 20m 0s}
          - exp_labels: {severity: warning, store: c-1, queue: mail}
            exp_annotations: {summary: A job in queue mail of c-1 has waited 20m 0s}
      - eval_time: 20m
        alertname: WorkerdStalled
        exp_alerts:
          - exp_labels: {severity: critical, store: c-1, queue: mail}
            exp_annotations: {summary: "Jobs wait in queue mail of c-1, and none ends"}
      - eval_time: 20m
        alertname: WorkerdQueueLeftPaused
        exp_alerts:
          - exp_labels: {severity: warning, store: d-1, queue: mail}
            exp_annotations: {summary: "Queue mail of d-1 is paused, and jobs wait in it"}

  - name: failures are judged over all hosts of a store
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - *d
      - {series: 'workerd_attempts_total{instance="a", task="t", outcome="timeout"}', values: 0+1x60}
      - {series: 'workerd_attempts_total{instance="b", task="t", outcome="succeeded"}', values: 0+3x60}
      - {series: 'workerd_attempts_total{instance="b", task="t", outcome="yielded"}', values: 0+90x60}
      - {series: 'workerd_attempts_total{instance="c", task="t", outcome="failed"}', values: 0+1x60}
      - {series: 'workerd_attempts_total{instance="c", task="t", outcome="succeeded"}', values: 0+99x60}
      - {series: 'workerd_attempts_total{instance="d", task="t", outcome="failed"}', values: 0x20 1x40}
      - {series: 'workerd_attempts_total{instance="c", task="workerd.callback", outcome="failed"}', values: 0+2x60}
      - {series: 'workerd_attempts_total{instance="c", task="workerd.callback", outcome="succeeded"}', values: 0x60}
      - {series: 'workerd_attempts_total{instance="d", task="workerd.callback", outcome="failed"}', values: 0+2x60}
      - {series: 'workerd_attempts_total{instance="d", task="workerd.callback", outcome="succeeded"}', values: 0+9x60}
      - {series: 'workerd_jobs{instance="a", queue="mail", state="failed"}', values: 4x20 5x40}
      - {series: 'workerd_jobs{instance="b", queue="mail", state="failed"}', values: 4x20 5x40}
      - {series: 'workerd_jobs{instance="c", queue="mail", state="failed"}', values: 4x20 3x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: WorkerdTaskFailing
        exp_alerts:
          - exp_labels: {severity: warning, store: shared, task: t}
            exp_annotations: {summary: 25% of the attempts at t on shared fail}
      - eval_time: 30m
        alertname: WorkerdCallbacksFailing
        exp_alerts:
          - exp_labels: {severity: warning, store: c-1}
            exp_annotations: {summary: Most callbacks from c-1 are not delivered}
      - eval_time: 30m
        alertname: WorkerdJobsFailed
        exp_alerts:
          - exp_labels: {severity: warning, store: shared, queue: mail}
            exp_annotations: {summary: "Jobs in queue mail of shared failed for good, or expired"}
      - {eval_time: 40m, alertname: WorkerdJobsFailed}

  - name: schedules alert when late or failing, unless paused
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - *d
      - {series: 'workerd_schedule_next_due_timestamp_seconds{instance="a", schedule="s"}', values: 60x60}
      - {series: 'workerd_schedule_next_due_timestamp_seconds{instance="b", schedule="s"}', values: 60x60}
      - {series: 'workerd_schedule_next_due_timestamp_seconds{instance="c", schedule="s"}', values: 60+60x60}
      - {series: 'workerd_schedule_next_due_timestamp_seconds{instance="d", schedule="s"}', values: 0x60}
      - {series: 'workerd_schedule_failing{instance="a", schedule="s"}', values: 0x60}
      - {series: 'workerd_schedule_failing{instance="c", schedule="s"}', values: 1x60}
      - {series: 'workerd_schedule_failing{instance="d", schedule="s"}', values: 1x60}
      - {series: 'workerd_schedule_paused{instance="d", schedule="s"}', values: 1x60}
    alert_rule_test:
      - eval_time: 11m
        alertname: WorkerdScheduleOverdue
        exp_alerts:
          - exp_labels: {severity: warning, store: shared, schedule: s}
            exp_annotations: {summary: Schedule s of shared is 10m 0s late}
      - eval_time: 11m
        alertname: WorkerdScheduleFailing
        exp_alerts:
          - exp_labels: {severity: warning, store: c-1, schedule: s}
            exp_annotations: {summary: The last job of schedule s of c-1 failed}

  - name: a schedule alerts from a missed tick until a success, and when a success is overdue
    interval: 1m
    input_series:
      - *a
      - *c
      - *d
      - {series: 'workerd_schedule_last_missed_timestamp_seconds{instance="a", schedule="s"}', values: 30x60}
      - {series: 'workerd_schedule_last_success_timestamp_seconds{instance="a", schedule="s"}', values: 10x20 1260x40}
      - {series: 'workerd_schedule_last_missed_timestamp_seconds{instance="c", schedule="s"}', values: 0x60}
      - {series: 'workerd_schedule_last_success_timestamp_seconds{instance="c", schedule="s"}', values: 0x60}
      - {series: 'workerd_schedule_success_expected_by_timestamp_seconds{instance="a", schedule="s"}', values: 0x60}
      - {series: 'workerd_schedule_success_expected_by_timestamp_seconds{instance="c", schedule="s"}', values: 120+60x60}
      - {series: 'workerd_schedule_success_expected_by_timestamp_seconds{instance="d", schedule="s"}', values: 360x60}
      - {series: 'workerd_schedule_paused{instance="d", schedule="s"}', values: 1x60}
    alert_rule_test:
      - eval_time: 11m
        alertname: WorkerdTickMissed
        exp_alerts:
          - exp_labels: {severity: warning, store: shared, schedule: s}
            exp_annotations: {summary: Schedule s of shared missed a tick}
      - {eval_time: 25m, alertname: WorkerdTickMissed}
      - eval_time: 11m
        alertname: WorkerdNoSuccessInTime
        exp_alerts:
          - exp_labels: {severity: critical, store: d-1, schedule: s}
            exp_annotations: {summary: Schedule s of d-1 should have succeeded 5m 0s ago}
