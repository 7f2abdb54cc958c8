rule_files: [alerts.yml]
tests:
  - name: a job hangs, though the rank at fault is in no range
    interval: 1m
    input_series:
      - { series: 'rangesvc_stalled_seconds{job="train", instance="a", rank="0"}', values: 0+60x20 }
      - { series: 'rangesvc_quiet_seconds{job="train", instance="a", rank="0"}', values: 0+60x20 }
      - { series: 'rangesvc_stalled_seconds{job="train", instance="b", rank="1"}', values: 0x20 }
      - { series: 'rangesvc_quiet_seconds{job="train", instance="b", rank="1"}', values: 0+60x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: JobHung }
      - eval_time: 11m
        alertname: JobHung
        exp_alerts:
          - exp_labels: { job: train, severity: critical }
            exp_annotations: { summary: "train has made no progress for 10 minutes. Run `rangesvc where`." }

  - name: ranks wait while another host evaluates, one server idles and one hangs
    interval: 1m
    input_series:
      - { series: 'rangesvc_stalled_seconds{job="train", instance="a", rank="0"}', values: 0x20 }
      - { series: 'rangesvc_quiet_seconds{job="train", instance="a", rank="0"}', values: 0x20 }
      - { series: 'rangesvc_stalled_seconds{job="train", instance="b", rank="1"}', values: 0+60x20 }
      - { series: 'rangesvc_quiet_seconds{job="train", instance="b", rank="1"}', values: 0+60x20 }
      - { series: 'rangesvc_stalled_seconds{job="web", instance="c"}', values: 0x20 }
      - { series: 'rangesvc_quiet_seconds{job="web", instance="c"}', values: 0+60x20 }
      - { series: 'rangesvc_stalled_seconds{job="web", instance="d"}', values: 0+60x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: JobHung }
      - eval_time: 15m
        alertname: ProcessHung
        exp_alerts:
          - exp_labels: { job: web, instance: d, severity: critical }
            exp_annotations: { summary: "A process on d has made no progress for 10 minutes." }

  - name: a rank dies, and is started again
    interval: 1m
    input_series:
      - { series: 'rangesvc_processes{job="train", instance="a", rank="0", state="running"}', values: 1x20 }
      - { series: 'rangesvc_processes{job="train", instance="a", rank="1", state="running"}', values: 1x4 0x4 1x9 }
      - { series: 'rangesvc_processes{job="train", instance="a", rank="1", state="dead"}', values: 0x4 1x15 }
    alert_rule_test:
      - eval_time: 8m
        alertname: RankDead
        exp_alerts:
          - exp_labels: { job: train, instance: a, rank: "1", state: dead, severity: critical }
            exp_annotations: { summary: "Rank 1 on a is dead." }
      - { eval_time: 12m, alertname: RankDead }

  - name: rank 1 is slow in its loader, and rank 0, which waits for it, is not blamed
    interval: 1m
    input_series:
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="0", range="step"}', values: 0+60x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="1", range="step"}', values: 0+60x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="0", range="step/fetch"}', values: 0+2x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="1", range="step/fetch"}', values: 0+35x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="0", range="step/backward"}', values: 0+45x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="1", range="step/backward"}', values: 0+12x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="0", range="step/log"}', values: 0+1x20 }
      - { series: 'rangesvc_range_seconds_sum{job="train", rank="1", range="step/log"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: Straggler }
      - eval_time: 15m
        alertname: Straggler
        exp_alerts:
          - exp_labels: { job: train, rank: "1", range: step/fetch, severity: warning }
            exp_annotations: { summary: "Rank 1 spends far longer than the others in step/fetch." }
