# Rules for Prometheus. Scrape /metrics of every node of one cluster, as prometheus.yml does.
# A critical alert means that clients are not served. A warning needs attention before it comes to that.
groups:
  - name: raftq
    rules:
      # increase() cannot see a queue's first dead letters, because the dead-letter queue's series
      # begins with them. So the count is compared with that of ten minutes ago: the last known count
      # if no node reported queues then, and 0 if the queue did not exist.
      - alert: RaftQDeadLettersGrowing
        expr: >-
          (
            max by (queue) (raftq_queue_dead_received_total) > (
              max by (queue) (raftq_queue_dead_received_total offset 10m)
              or (
                max by (queue) (last_over_time(raftq_queue_dead_received_total[1d] offset 10m))
                unless on () (raftq_node_caught_up offset 10m == 1)
              )
              or max by (queue) (raftq_queue_dead_received_total) * 0
            )
            or min by (queue) (resets(raftq_queue_dead_received_total[10m])) > 0
              and max by (queue) (raftq_queue_dead_received_total) > 0
          )
          and max by (queue) (raftq_queue_ready_messages) > 0
        labels:
          severity: warning
        annotations:
          summary: Dead letters are arriving in {{ $labels.queue }}. The console groups them by reason.
      # A node that is cut off still has messages that the others have settled, so the next two
      # rules read only nodes that have a leader.
      - alert: RaftQBacklogOld
        expr: >-
          max by (queue) (raftq_queue_oldest_age_seconds and on (instance) raftq_node_has_leader == 1) > 900
          and max by (queue) (raftq_queue_ready_messages) > 0
          unless max by (queue) (raftq_queue_dead_received_total) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A message has waited in {{ $labels.queue }} for over 15 minutes.
      - alert: RaftQMessageHeldLong
        expr: >-
          max by (queue) (raftq_queue_oldest_held_seconds and on (instance) raftq_node_has_leader == 1) > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            A consumer of {{ $labels.queue }} has held a message for over 15 minutes, and may hang.
            `qctl consumers` shows who it is, and `qctl kick` ends it.
      - alert: RaftQDown
        expr: absent(raftq_node_has_leader)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No node answers Prometheus.
      - alert: RaftQNoLeader
        expr: max(raftq_node_has_leader) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The cluster has no leader. `qctl status` says who is missing.
      - alert: RaftQMemberDown
        expr: min by (member) (raftq_member_reachable) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.member }} is not heard from.
      - alert: RaftQDiskLow
        expr: raftq_node_disk_free_bytes < 2 * 1024 ^ 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has under 2 GiB free. Sends stop at its reserve."
      - alert: RaftQSlowSync
        expr: histogram_quantile(0.99, rate(raftq_node_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The disk of {{ $labels.instance }} takes over 100 ms to sync.
      - alert: RaftQChecksRelaxed
        expr: max by (member) (raftq_member_checks_relaxed) == 1
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.member }} still takes a second secret or callers without TLS. Finish the change.
