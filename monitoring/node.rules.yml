# Alerts on the file that `kubejoin renew --metrics-file` or `kubejoin status --metrics-file` writes on a node.
groups:
  - name: kubejoin-node
    rules:
      - alert: KubejoinCertificateEndsSoon
        expr: kubejoin_certificate_expiry_timestamp_seconds{certificate!~"(.+-)?ca"} - time() < 21 * 86400
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.certificate }} certificate on {{ $labels.instance }} expires within 21 days.
          description: Renewal has not worked. On the node, run kubejoin status.

      - alert: KubejoinCertificateEnding
        expr: kubejoin_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.certificate }} certificate on {{ $labels.instance }} expires within 3 days, or has expired.
          description: On the node, run kubejoin status.

      - alert: KubejoinCAEndsSoon
        expr: kubejoin_certificate_expiry_timestamp_seconds{certificate=~"(.+-)?ca"} - time() < 180 * 86400
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.certificate }} certificate on {{ $labels.instance }} expires within 180 days.
          description: For each distribution's command, run kubejoin explain ca-expired.

      - alert: KubejoinNodeBroken
        expr: kubejoin_ok == 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The node {{ $labels.instance }} has had an error for two hours.
          description: On the node, run kubejoin doctor node.

      - alert: KubejoinNodeNotAccepted
        expr: kubejoin_accepted == 0
        for: 2h
        labels:
          severity: critical
        annotations:
          summary: The cluster has not accepted the credential of {{ $labels.instance }} for two hours.
          description: It is refused, or the API server cannot be reached. On the node, run kubejoin doctor node.

      - alert: KubejoinComponentUnhealthy
        expr: kubejoin_component_healthy == 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.component }} on {{ $labels.instance }} has not passed its health check for two hours.
          description: On the host, run kubejoin doctor node.

      - alert: KubejoinComponentOutdated
        expr: kubejoin_component_outdated == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.component }} on {{ $labels.instance }} uses an older certificate than is on disk.
          description: On the host, run kubejoin renew --control-plane.

      - alert: KubejoinNodeMetricsStale
        expr: time() - kubejoin_last_run_timestamp_seconds > 3 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: kubejoin has not written the metrics of {{ $labels.instance }} for three hours.
          description: Check the renewal timer. If the machine has left the cluster, delete the file.

      - alert: KubejoinNodeMetricsMissing
        expr: absent(kubejoin_last_run_timestamp_seconds)
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Prometheus has no kubejoin metrics from any node.
          description: Check that the timer's metrics file is in the directory of the node exporter's textfile collector.
