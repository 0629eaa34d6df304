# promtool test rules ops/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: dead letters alert once for each reason, and old ones do not
    interval: 1m
    input_series:
      - series: tidings_dead_letters_total{instance="w1", reason="permanent"}
        values: 7x9 8x10
      - series: tidings_dead_letters_total{instance="w2", reason="permanent"}
        values: 0x9 2x10
      - series: tidings_dead_letters_total{instance="w1", reason="invalid"}
        values: 4x20
    alert_rule_test:
      - {eval_time: 9m, alertname: TidingsDeadLetters, exp_alerts: []}
      - eval_time: 10m
        alertname: TidingsDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, reason: permanent}
            exp_annotations:
              summary: New dead letters. See `tidings dlq list --reason permanent`.
      - {eval_time: 16m, alertname: TidingsDeadLetters, exp_alerts: []}

  - name: a dead letter from before a new worker's first scrape
    interval: 1m
    input_series:
      - series: tidings_dead_letters_total{instance="w3", reason="delivery-limit"}
        values: _x10 1x10
      - series: process_start_time_seconds{instance="w3"}
        values: _x10 590x10
    alert_rule_test:
      - eval_time: 10m
        alertname: TidingsDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, reason: delivery-limit}
            exp_annotations:
              summary: New dead letters. See `tidings dlq list --reason delivery-limit`.
      - {eval_time: 16m, alertname: TidingsDeadLetters, exp_alerts: []}

  - name: a channel fails only while no replica gets a send through
    interval: 1m
    input_series:
      - series: tidings_attempts_total{instance="w1", channel="email", outcome="transient"}
        values: 0+5x20
      - series: tidings_attempts_total{instance="w2", channel="email", outcome="sent"}
        values: 9x9 10+1x10
      - series: tidings_attempts_total{instance="w1", channel="sms", outcome="transient"}
        values: 0+5x20
      - series: tidings_attempts_total{instance="w2", channel="sms", outcome="sent"}
        values: 0+1x20
      - series: tidings_attempts_total{instance="w1", channel="push", outcome="transient"}
        values: 0 50x19
    alert_rule_test:
      - {eval_time: 4m, alertname: TidingsChannelFailing, exp_alerts: []}
      - eval_time: 7m
        alertname: TidingsChannelFailing
        exp_alerts:
          - exp_labels: {severity: critical, channel: email}
            exp_annotations:
              summary: Every email send has failed for five minutes.
      - {eval_time: 11m, alertname: TidingsChannelFailing, exp_alerts: []}

  - name: refused credentials
    interval: 1m
    input_series:
      - series: tidings_credentials_refused_total{instance="g1", channel="sms"}
        values: 0 0 1x10
      - series: tidings_credentials_refused_total{instance="w1", channel="sms"}
        values: 0 0 1x10
    alert_rule_test:
      - {eval_time: 1m, alertname: TidingsCredentialsRefused, exp_alerts: []}
      - eval_time: 2m
        alertname: TidingsCredentialsRefused
        exp_alerts:
          - exp_labels: {severity: critical, channel: sms}
            exp_annotations:
              summary: The sms provider refuses our credentials or set-up. Run `tidings doctor`.
      - {eval_time: 9m, alertname: TidingsCredentialsRefused, exp_alerts: []}

  - name: a backlog adds up lanes and the outbox, but not replicas, retries or dead letters
    interval: 1m
    input_series:
      - series: tidings_queue_messages{instance="g1", queue="notifications"}
        values: 6000x10
      - series: tidings_queue_messages{instance="w1", queue="notifications"}
        values: 6000x10
      - series: tidings_queue_messages{instance="g1", queue="bulk.notifications"}
        values: 3000x10
      - series: tidings_queue_messages{instance="g1", queue="retry-1"}
        values: 50000x10
      - series: tidings_queue_messages{instance="g1", queue="dlq"}
        values: 50000x10
      - series: tidings_outbox_due{instance="g1"}
        values: 900x4 2000x5
      - series: tidings_outbox_due{instance="w1"}
        values: 900x4 2000x5
      - series: tidings_attempts_total{instance="w1", channel="email", outcome="sent"}
        values: 0+6000x10
    alert_rule_test:
      - {eval_time: 4m, alertname: TidingsBacklog, exp_alerts: []}
      - eval_time: 6m
        alertname: TidingsBacklog
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A backlog is waiting. Add workers.
      - {eval_time: 10m, alertname: TidingsStalled, exp_alerts: []}

  - name: work waits while a trickle moves
    interval: 1m
    input_series:
      - series: tidings_queue_messages{instance="g1", queue="notifications"}
        values: 500x10
      - series: tidings_attempts_total{instance="w1", channel="email", outcome="sent"}
        values: 0+1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: TidingsStalled, exp_alerts: []}
      - eval_time: 6m
        alertname: TidingsStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Work is waiting and little moves. Check the workers' readiness and logs.

  - name: every worker dies, and the gateways report it once
    interval: 1m
    input_series:
      - series: tidings_queue_consumers{instance="g1", queue="notifications"}
        values: 1 1 0x10
      - series: tidings_queue_consumers{instance="g2", queue="notifications"}
        values: 1 1 0x10
      - series: tidings_queue_consumers{instance="w1", queue="notifications"}
        values: 1 1 stale
      - series: tidings_queue_consumers{instance="g1", queue="bulk.retry-router"}
        values: 1 1 0x10
      - series: tidings_queue_consumers{instance="g1", queue="retry-1"}
        values: 0x12
      - series: tidings_queue_consumers{instance="g1", queue="dlq"}
        values: 0x12
      - series: tidings_outbox_due{instance="g1"}
        values: 0 0 3x10
    alert_rule_test:
      - {eval_time: 2m, alertname: TidingsNoConsumer, exp_alerts: []}
      - eval_time: 3m
        alertname: TidingsNoConsumer
        exp_alerts:
          - exp_labels: {severity: critical, queue: notifications}
            exp_annotations:
              summary: No consumer on notifications. Start a worker.
          - exp_labels: {severity: critical, queue: bulk.retry-router}
            exp_annotations:
              summary: No consumer on bulk.retry-router. Start a worker.
      - eval_time: 7m
        alertname: TidingsStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Work is waiting and little moves. Check the workers' readiness and logs.

  - name: a server is down when no replica reaches it
    interval: 1m
    input_series:
      - series: tidings_dependency_up{instance="g1", dependency="broker"}
        values: 0x5 1x5
      - series: tidings_dependency_up{instance="w1", dependency="broker"}
        values: 1 1 1 0 0 0 1x5
      - series: tidings_dependency_up{instance="g1", dependency="database"}
        values: 1x6 0x4
      - series: tidings_dependency_up{instance="w1", dependency="database"}
        values: 1x6 0x4
    alert_rule_test:
      - {eval_time: 2m, alertname: TidingsBrokerDown, exp_alerts: []}
      - eval_time: 4m
        alertname: TidingsBrokerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: RabbitMQ is down. Notifications are still accepted, and wait in PostgreSQL.
      - {eval_time: 4m, alertname: TidingsDatabaseDown, exp_alerts: []}
      - {eval_time: 8m, alertname: TidingsBrokerDown, exp_alerts: []}
      - eval_time: 8m
        alertname: TidingsDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: PostgreSQL is down, or writes to it fail. Run `tidings doctor`.
      - {eval_time: 8m, alertname: TidingsStalled, exp_alerts: []}

  - name: every process dies
    interval: 1m
    input_series:
      - series: tidings_dependency_up{instance="g1", dependency="broker"}
        values: 1 1 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: TidingsAbsent, exp_alerts: []}
      - eval_time: 4m
        alertname: TidingsAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gateway or worker is being scraped.
