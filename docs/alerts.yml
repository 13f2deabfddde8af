# Example rules for Prometheus, with every node scraped as the job "raftq".
groups:
  - name: raftq
    rules:
      - alert: RaftQDeadLettersGrowing
        expr: >-
          max by (queue) (increase(raftq_queue_dead_received_total[10m])) > 0
          and max by (queue) (raftq_queue_ready_messages) > 0
        annotations:
          summary: Messages are dying into {{ $labels.queue }}. The console groups them by reason.
      - alert: RaftQBacklogOld
        expr: >-
          max by (queue) (raftq_queue_oldest_age_seconds) > 900
          and max by (queue) (raftq_queue_ready_messages) > 0
          unless max by (queue) (raftq_queue_dead_received_total) > 0
        for: 5m
        annotations:
          summary: A message has waited in {{ $labels.queue }} for over 15 minutes.
      - alert: RaftQNoLeader
        expr: max(raftq_node_has_leader) == 0
        for: 30s
        annotations:
          summary: The cluster has no leader. `qctl status` says who is missing.
      - alert: RaftQMemberDown
        expr: min by (member) (raftq_member_reachable) == 0
        for: 2m
        annotations:
          summary: Node {{ $labels.member }} is not heard from.
      - alert: RaftQDiskLow
        expr: raftq_node_disk_free_bytes < 2 * 1024 ^ 3
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has under 2 GiB free. Sends stop at its reserve."
      - alert: RaftQSlowSync
        expr: histogram_quantile(0.99, rate(raftq_node_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        annotations:
          summary: The disk of {{ $labels.instance }} takes over 100 ms to sync.
