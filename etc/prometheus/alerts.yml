# Each alert has a section of its name in docs/runbook.md.
#
# Hosts that share a store each export its gauges. Multiplying by workerd_store_info adds the label
# `store`, and grouping by that label gives one alert a store, however many hosts it has.
groups:
  - name: workerd-daemon
    rules:
      - alert: WorkerdDown
        expr: up{job=~"workerd.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "workerd on {{ $labels.instance }} does not answer"

      - alert: WorkerdNotScraped
        expr: absent(up{job=~"workerd.*"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No scrape job's name starts with workerd, so WorkerdDown cannot fire"

      - alert: WorkerdUnhealthy
        expr: workerd_healthy{part!="progress"} == 0  # which has the next two alerts
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.part }} of workerd on {{ $labels.instance }} does not work"

      - alert: WorkerdJobsNotStarting
        expr: workerd_queue_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Jobs of queue {{ $labels.queue }} do not start on {{ $labels.instance }}, though a
            worker is free

      - alert: WorkerdPoolFailing
        expr: workerd_pool_failing == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            Jobs of pool {{ $labels.pool }} on {{ $labels.instance }} keep ending in a
            {{ $labels.outcome }}

      - alert: WorkerdPoolBroken
        expr: workerd_pool_healthy == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} cannot run some of its tasks"

      - alert: WorkerdCrashLoop
        expr: increase(workerd_worker_restarts_total{reason="crash"}[10m]) > 5
        labels: {severity: critical}
        annotations:
          summary: "Workers on {{ $labels.instance }} keep dying"

      - alert: WorkerdRestarting
        expr: changes(process_start_time_seconds[15m]) > 3 and workerd_workers_target
        labels: {severity: warning}
        annotations:
          summary: "The daemon on {{ $labels.instance }} keeps starting anew"

      - alert: WorkerdRejectedFiles
        expr: increase(workerd_spool_rejected_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "workerd on {{ $labels.instance }} rejected job files"

      - alert: WorkerdDiskFilling
        expr: |
          workerd_disk_free_bytes / workerd_disk_size_bytes < 0.05
          or (
            workerd_disk_free_bytes / workerd_disk_size_bytes < 0.3
            and predict_linear(workerd_disk_free_bytes[1h], 4 * 3600) < 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The disk of the {{ $labels.folder }} on {{ $labels.instance }} is filling up"

  - name: workerd-jobs
    rules:
      - alert: WorkerdStalled
        expr: |
          max by (job, store, queue) (
            (workerd_queue_oldest_seconds > 900 unless workerd_queue_paused == 1)
            * ignoring (queue, store) group_left (store) workerd_store_info
          )
          unless sum by (job, store, queue) (
            increase(workerd_task_wait_seconds_count[15m])
            * ignoring (queue, store) group_left (store) workerd_store_info
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Jobs wait in queue {{ $labels.queue }} of {{ $labels.store }}, and none ends"

      - alert: WorkerdOldJobs
        expr: |
          max by (job, store, queue) (
            (workerd_queue_oldest_seconds > 300 unless workerd_queue_paused == 1)
            * ignoring (queue, store) group_left (store) workerd_store_info
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A job in queue {{ $labels.queue }} of {{ $labels.store }} has waited
            {{ $value | humanizeDuration }}

      - alert: WorkerdQueueLeftPaused
        expr: |
          max by (job, store, queue) (
            (workerd_queue_oldest_seconds > 3600 and workerd_queue_paused == 1)
            * ignoring (queue, store) group_left (store) workerd_store_info
          )
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.store }} is paused, and jobs wait in it"

      - alert: WorkerdTaskFailing
        expr: |
          (
            sum by (job, store, task) (
              increase(workerd_attempts_total{outcome=~"failed|timeout|crash", task!="workerd.callback"}[15m])
              * ignoring (task, outcome, store) group_left (store) workerd_store_info
            ) >= 5
          )
          / sum by (job, store, task) (
            increase(workerd_attempts_total{outcome=~"succeeded|failed|timeout|crash"}[15m])
            * ignoring (task, outcome, store) group_left (store) workerd_store_info
          ) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the attempts at {{ $labels.task }} on
            {{ $labels.store }} fail

      - alert: WorkerdJobsFailed
        expr: |
          max by (job, store, queue) (
            (workerd_jobs{state=~"failed|expired"} > min_over_time(workerd_jobs{state=~"failed|expired"}[15m]))
            * ignoring (queue, state, store) group_left (store) workerd_store_info
          )
        labels: {severity: warning}
        annotations:
          summary: "Jobs in queue {{ $labels.queue }} of {{ $labels.store }} failed for good, or expired"

      - alert: WorkerdCallbacksFailing
        expr: |
          sum by (job, store) (
            increase(workerd_attempts_total{outcome=~"failed|timeout|crash", task="workerd.callback"}[15m])
            * ignoring (task, outcome, store) group_left (store) workerd_store_info
          )
          > sum by (job, store) (
            increase(workerd_attempts_total{outcome="succeeded", task="workerd.callback"}[15m])
            * ignoring (task, outcome, store) group_left (store) workerd_store_info
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most callbacks from {{ $labels.store }} are not delivered"

      - alert: WorkerdScheduleOverdue
        expr: |
          max by (job, store, schedule) (
            (time() - (workerd_schedule_next_due_timestamp_seconds > 0) > 300)
            * ignoring (schedule, store) group_left (store) workerd_store_info
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Schedule {{ $labels.schedule }} of {{ $labels.store }} is
            {{ $value | humanizeDuration }} late

      - alert: WorkerdScheduleFailing
        expr: |
          max by (job, store, schedule) (
            (workerd_schedule_failing == 1 unless workerd_schedule_paused == 1)
            * ignoring (schedule, store) group_left (store) workerd_store_info
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last job of schedule {{ $labels.schedule }} of {{ $labels.store }} failed"

      - alert: WorkerdTickMissed
        expr: |
          max by (job, store, schedule) (
            (
              workerd_schedule_last_missed_timestamp_seconds
              > workerd_schedule_last_success_timestamp_seconds
            )
            * ignoring (schedule, store) group_left (store) workerd_store_info
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Schedule {{ $labels.schedule }} of {{ $labels.store }} missed a tick"

      - alert: WorkerdNoSuccessInTime
        expr: |
          max by (job, store, schedule) (
            (time() - (workerd_schedule_success_expected_by_timestamp_seconds > 0) > 0)
            * ignoring (schedule, store) group_left (store) workerd_store_info
          )
        labels: {severity: critical}
        annotations:
          summary: >-
            Schedule {{ $labels.schedule }} of {{ $labels.store }} should have succeeded
            {{ $value | humanizeDuration }} ago
