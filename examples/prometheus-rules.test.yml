# promtool test rules prometheus-rules.test.yml
rule_files: [prometheus-rules.yml]
evaluation_interval: 1m
tests:
  - name: the server and its configuration
    interval: 1m
    input_series:
      - { series: 'up{job="qherd",instance="head:8642"}', values: "1 0x30" }
      - { series: 'qherd_config_ok', values: "1 0x30" }
    alert_rule_test:
      - { alertname: QherdDown, eval_time: 3m, exp_alerts: [] }
      - alertname: QherdDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: qherd, instance: "head:8642" }
            exp_annotations: { summary: "qherd at head:8642 cannot be scraped" }
      - alertname: QherdConfigurationRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The configuration has a fault; run qherd doctor" }

  - name: a cluster that needs a login raises only that alert
    interval: 1m
    input_series:
      - { series: 'qherd_cluster_current{cluster="atlas"}', values: "0x30" }
      - { series: 'qherd_cluster_status{cluster="atlas",status="needs_login"}', values: "1x30" }
      - { series: 'qherd_cluster_current{cluster="borg"}', values: "0x30" }
      - { series: 'qherd_cluster_status{cluster="borg",status="needs_login"}', values: "0x30" }
    alert_rule_test:
      - alertname: QherdLoginNeeded
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas, status: needs_login }
            exp_annotations: { summary: "Run qherd login atlas" }
      - { alertname: QherdClusterNotCurrent, eval_time: 5m, exp_alerts: [] }
      - alertname: QherdClusterNotCurrent
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: borg }
            exp_annotations: { summary: "There is no current data on borg" }

  - name: a queue that is down matters only while jobs wait in it
    interval: 1m
    input_series:
      - { series: 'qherd_queue_up{cluster="atlas",queue="gpu"}', values: "0x30" }
      - { series: 'qherd_queue_waiting_jobs{cluster="atlas",queue="gpu"}', values: "4x30" }
      - { series: 'qherd_queue_up{cluster="atlas",queue="old"}', values: "0x30" }
      - { series: 'qherd_queue_waiting_jobs{cluster="atlas",queue="old"}', values: "0x30" }
    alert_rule_test:
      - alertname: QherdQueueDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas, queue: gpu }
            exp_annotations: { summary: "Jobs wait in gpu of atlas, which is down" }

  - name: nodes that are powered off do not count, nor figures that are withdrawn
    interval: 1m
    input_series:
      - { series: 'qherd_nodes{cluster="atlas",status="down"}', values: "2x20 stale" }
      - { series: 'qherd_nodes{cluster="atlas",status="up"}', values: "8x20 stale" }
      - { series: 'qherd_nodes{cluster="atlas",status="defined"}', values: "90x20 stale" }
    alert_rule_test:
      - alertname: QherdNodesDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas }
            exp_annotations: { summary: "20% of the nodes of atlas are down" }
      - { alertname: QherdNodesDown, eval_time: 22m, exp_alerts: [] }

  - name: aliens, work and sources
    interval: 1m
    input_series:
      - { series: 'qherd_aliens{cluster="atlas"}', values: "3x40" }
      - { series: 'qherd_work{cluster="atlas",state="unsettled"}', values: "1x40" }
      - { series: 'qherd_work{cluster="atlas",state="waiting"}', values: "9x40" }
      - { series: 'qherd_source_paused{cluster="atlas",source="burst"}', values: "1x40" }
    alert_rule_test:
      - alertname: QherdAliens
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas }
            exp_annotations: { summary: "3 processes on atlas belong to no job" }
      - alertname: QherdWorkUnsettled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas, state: unsettled }
            exp_annotations: { summary: "Work for atlas awaits qherd decide" }
      - alertname: QherdSourcePaused
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: atlas, source: burst }
            exp_annotations: { summary: "The source burst is paused" }

  - name: a backlog is trouble only while deliveries fail
    interval: 1m
    input_series:
      - { series: 'qherd_alert_failing{rule="ops",target="webhook"}', values: "1x30" }
      - { series: 'qherd_alert_backlog{rule="ops",target="webhook"}', values: "5x30" }
      - { series: 'qherd_alert_failing{rule="ops",target="slack"}', values: "0x30" }
      - { series: 'qherd_alert_backlog{rule="ops",target="slack"}', values: "5x30" }
    alert_rule_test:
      - alertname: QherdAlertsUndelivered
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, rule: ops, target: webhook }
            exp_annotations: { summary: "Alerts of ops do not reach webhook" }
