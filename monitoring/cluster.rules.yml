# Alerts on the file that `kubejoin doctor cluster --metrics-file` writes. They expect a run at least every hour.
groups:
  - name: kubejoin-cluster
    rules:
      - alert: KubejoinKubeletCertificateOverdue
        expr: kubejoin_cluster_certificate_overdue == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.certificate }} certificate of Node {{ $labels.node }} should have been rotated by now.
          description: On the node, run kubejoin status.

      - alert: KubejoinKubeletCertificateEnding
        # Once a certificate has expired, its kubelet stops reporting the expiry time, or stops answering.
        expr: |
          (
            kubejoin_cluster_certificate_expiry_timestamp_seconds - time() < 3 * 86400
            and kubejoin_cluster_certificate_overdue == 1
          )
          or (kubejoin_cluster_certificate_overdue == 1 and kubejoin_cluster_certificate_known == 0)
          or (
            last_over_time(kubejoin_cluster_certificate_expiry_timestamp_seconds[14d]) - time() < 0
            and kubejoin_cluster_certificate_known == 0
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.certificate }} certificate of Node {{ $labels.node }} expires within 3 days, or has expired.
          description: On the node, run kubejoin status.

      - alert: KubejoinKubeletCertificateUnknown
        expr: count without (node) (kubejoin_cluster_certificate_known == 0)
        for: 6h
        labels:
          severity: info
        annotations:
          summary: The {{ $labels.certificate }} certificate's expiry time is unknown for {{ $value }} of the Nodes.
          description: For their names and the reason, run kubejoin doctor cluster.

      - alert: KubejoinClusterError
        expr: kubejoin_cluster_findings{severity="error"} > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: kubejoin doctor cluster has reported {{ $labels.cause }} for two hours.
          description: For the details and the fix, run kubejoin doctor cluster.

      - alert: KubejoinClusterNotExamined
        expr: kubejoin_cluster_nodes == 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: kubejoin doctor cluster has examined no Node for two hours.
          description: No kubelet's certificate is being watched. Run it with the same kubeconfig to see why.

      - alert: KubejoinClusterMetricsStale
        expr: time() - kubejoin_cluster_last_run_timestamp_seconds > 3 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: kubejoin doctor cluster has not written its metrics for three hours.
          description: Check the job that runs it on {{ $labels.instance }}.

      - alert: KubejoinClusterMetricsMissing
        expr: absent(kubejoin_cluster_last_run_timestamp_seconds)
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Prometheus has no metrics from kubejoin doctor cluster.
          description: Check that its metrics file is in the directory of the node exporter's textfile collector.
