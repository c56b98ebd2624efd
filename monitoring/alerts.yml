# Alert rules for Prometheus. They expect one job a cluster, with a name that begins with klamm.
groups:
  - name: klamm
    rules:
      - alert: KlammNodeDown
        expr: up{job=~"klamm.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: "Check that the node runs, and its http.listener."

      - alert: KlammNodeNotReady
        expr: klamm_node_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node_id }} runs and does not serve."
          description: "Its /readyz says why."

      - alert: KlammNoActiveController
        expr: count by (job) (klamm_node_ready) unless sum by (job) (klamm_controller_active) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no active controller."
          description: "No leader or topic can change. Start a majority of the controllers, and check that this job scrapes them."

      - alert: KlammBrokerFenced
        expr: max by (job) (klamm_controller_fenced_brokers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers of {{ $labels.job }} are down."
          description: "Start them, or run klamm cluster decommission for one that is gone for good."

      - alert: KlammOfflinePartitions
        expr: max by (job) (klamm_controller_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader."
          description: "They can be neither read nor written. The console's overview says which brokers they wait for."

      - alert: KlammUnderMinISR
        expr: sum by (job) (klamm_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse acks=all."
          description: "Too few replicas are in sync. Bring their brokers back."

      - alert: KlammUnderReplicated
        expr: sum by (job) (klamm_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync."
          description: "A broker is down or behind. The console's overview names it."

      - alert: KlammUncleanElection
        expr: sum by (job) (increase(klamm_unclean_leader_elections_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has elected a replica that was not in sync."
          description: "Acknowledged records may be lost. The active controller's log names the first partition."

      - alert: KlammDirectoryFailed
        expr: klamm_log_dirs_offline > 0
        labels: {severity: critical}
        annotations:
          summary: "A data directory of {{ $labels.instance }} has failed."
          description: "Mend or replace its disk, and restart the node."

      - alert: KlammDiskFull
        expr: klamm_log_dirs_full > 0
        labels: {severity: critical}
        annotations:
          summary: "A disk of {{ $labels.instance }} is full."
          description: "It refuses records. Lower a topic's retention, delete a topic, or add space."

      - alert: KlammDiskFilling
        expr: klamm_log_dir_free_bytes / klamm_log_dir_capacity_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} of {{ $labels.instance }} has {{ $value | humanizePercentage }} left."
          description: "Lower a topic's retention, move replicas, or add space."

      - alert: KlammSlowSync
        expr: histogram_quantile(0.9, sum by (job, instance, le) (rate(klamm_log_sync_seconds_bucket[10m]))) > 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          description: "The disk does not keep up, so a power cut would take more than log.flush.interval.ms."

      - alert: KlammDamagedReplicas
        expr: klamm_log_damaged_replicas > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged replicas that it could not repair."
          description: "Its log names the files and the remedy."

      - alert: KlammCompactionFailing
        expr: klamm_log_cleaner_failing_replicas > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Compaction fails for {{ $value }} replicas on {{ $labels.instance }}."
          description: "They grow meanwhile. The node's log gives the cause."

      - alert: KlammTransactionStuck
        expr: klamm_transaction_oldest_open_seconds > 1200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A transaction has been open for {{ $value | humanizeDuration }}."
          description: "It is past the longest timeout allowed by default, and holds up read_committed consumers. See klamm transactions list."

      - alert: KlammConsumerGroupBehind
        expr: max by (job, group, topic) (klamm_consumer_group_lag_seconds) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."
          description: "Its consumers are stopped or too slow. Delete a group that is no longer used."

      - alert: KlammLinkBehind
        expr: max by (job, link) (klamm_link_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} is {{ $value | humanizeDuration }} behind."
          description: "A failover now would lose that much. See klamm link status."

      - alert: KlammLinkHalted
        expr: sum by (job, link) (klamm_link_halted_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of link {{ $labels.link }} have halted."
          description: "They wait for an operator. See klamm link status."
