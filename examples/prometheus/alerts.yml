# Alerts on the metrics of `rangesvc watch`. They take each Prometheus `job` to be one training job or service,
# so give each its own scrape job. `promtool test rules alerts_test.yml` checks them.
groups:
  - name: rangesvc
    rules:
      # Ranks that wait for a busy rank on another host are not hung, so every rank must be quiet.
      - alert: JobHung
        expr: |
          max by (job) (rangesvc_stalled_seconds{rank!=""}) > 600
          unless on (job) min by (job) (rangesvc_quiet_seconds{rank!=""}) <= 600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has made no progress for 10 minutes. Run `rangesvc where`."

      - alert: ProcessHung
        expr: rangesvc_stalled_seconds{rank=""} > 600
        labels: { severity: critical }
        annotations:
          summary: "A process on {{ $labels.instance }} has made no progress for 10 minutes."

      # A dead process's file stays for a day, so this asks that others of the job live, and none of that rank.
      - alert: RankDead
        expr: |
          (rangesvc_processes{state="dead", rank!=""} > 0)
          unless on (job, rank) (rangesvc_processes{state!="dead"} > 0)
          and on (job) (rangesvc_processes{state!="dead"} > 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.instance }} is dead."

      # The share of its time that a rank spends in a range of its own work. The ranks that wait for a slow one
      # spend longer in these names, so add your own waits.
      - record: rank:rangesvc_work_seconds:rate5m
        expr: |
          sum by (job, range, rank) (rate(rangesvc_range_seconds_sum{
            rank!="", range!~"(?i).*(wait|sync|barrier|backward|reduce|gather|broadcast|comm|send|recv).*"
          }[5m]))

      - alert: Straggler
        expr: |
          rank:rangesvc_work_seconds:rate5m > on (job, range) group_left ()
            (1.3 * quantile by (job, range) (0.5, rank:rangesvc_work_seconds:rate5m) + 0.1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rank {{ $labels.rank }} spends far longer than the others in {{ $labels.range }}."
