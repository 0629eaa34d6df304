# Every gateway and worker reports the same queue and outbox gauges, so these take `max`; counters take `sum`.
# Scrape the gateways too: when every worker is dead, only they can say so.
groups:
  - name: tidings
    rules:
      - alert: TidingsDeadLetters
        # A new process may write a dead letter before its first scrape, which `increase` cannot see.
        expr: |
          count by (reason) (
            increase(tidings_dead_letters_total[5m]) > 0
            or (tidings_dead_letters_total > 0 and on (job, instance) time() - process_start_time_seconds < 300)
          )
        labels:
          severity: warning
        annotations:
          summary: New dead letters. See `tidings dlq list --reason {{ $labels.reason }}`.

      - alert: TidingsChannelFailing
        expr: |
          sum by (channel) (increase(tidings_attempts_total{outcome="transient"}[5m])) >= 3
          unless sum by (channel) (increase(tidings_attempts_total{outcome="sent"}[1m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Every {{ $labels.channel }} send has failed for five minutes.

      - alert: TidingsCredentialsRefused
        expr: sum by (channel) (increase(tidings_credentials_refused_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.channel }} provider refuses our credentials or set-up. Run `tidings doctor`.

      - record: tidings:waiting
        expr: |
          (sum(max by (queue) (tidings_queue_messages{queue=~"(.+\\.)?notifications"})) or vector(0))
          + (max(tidings_outbox_due >= 0) or vector(0))

      - alert: TidingsBacklog
        expr: tidings:waiting > 10000
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A backlog is waiting. Add workers.

      - alert: TidingsStalled
        # At its present rate, the waiting work would take over an hour.
        expr: tidings:waiting > 3600 * (sum(rate(tidings_attempts_total[5m])) or vector(0))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Work is waiting and little moves. Check the workers' readiness and logs.

      - alert: TidingsNoConsumer
        expr: max by (queue) (tidings_queue_consumers{queue=~"(.+\\.)?(notifications|retry-router)"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No consumer on {{ $labels.queue }}. Start a worker.

      - alert: TidingsBrokerDown
        expr: max(tidings_dependency_up{dependency="broker"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: RabbitMQ is down. Notifications are still accepted, and wait in PostgreSQL.

      - alert: TidingsDatabaseDown
        expr: max(tidings_dependency_up{dependency="database"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: PostgreSQL is down, or writes to it fail. Run `tidings doctor`.

      - alert: TidingsAbsent
        expr: absent(tidings_dependency_up)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No gateway or worker is being scraped.
