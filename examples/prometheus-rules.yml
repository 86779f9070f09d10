# Alerts on qherd's metrics. List this file under `rule_files`, and name the scrape job `qherd`.
groups:
  - name: qherd
    rules:
      - alert: QherdDown
        expr: up{job="qherd"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "qherd at {{ $labels.instance }} cannot be scraped"

      - alert: QherdConfigurationRefused
        expr: qherd_config_ok == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The configuration has a fault; run qherd doctor"

      - alert: QherdLoginNeeded
        expr: qherd_cluster_status{status="needs_login"} == 1
        labels: { severity: warning }
        annotations:
          summary: "Run qherd login {{ $labels.cluster }}"

      # A cluster's other metrics vanish while this holds, so that the rules below stay silent.
      - alert: QherdClusterNotCurrent
        expr: |
          qherd_cluster_current == 0
            unless ignoring (status) qherd_cluster_status{status="needs_login"} == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "There is no current data on {{ $labels.cluster }}"

      - alert: QherdQueueDown
        expr: qherd_queue_up == 0 and qherd_queue_waiting_jobs > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Jobs wait in {{ $labels.queue }} of {{ $labels.cluster }}, which is down"

      - alert: QherdNodesDown
        expr: |
          sum without (status) (qherd_nodes{status="down"})
            / sum without (status) (qherd_nodes{status=~"up|down"}) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are down"

      - alert: QherdAliens
        expr: qherd_aliens > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} processes on {{ $labels.cluster }} belong to no job"

      - alert: QherdWorkUnsettled
        expr: qherd_work{state="unsettled"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Work for {{ $labels.cluster }} awaits qherd decide"

      - alert: QherdSourcePaused
        expr: qherd_source_paused == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The source {{ $labels.source }} is paused"

      - alert: QherdAlertsUndelivered
        expr: qherd_alert_failing == 1 and qherd_alert_backlog > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Alerts of {{ $labels.rule }} do not reach {{ $labels.target }}"
