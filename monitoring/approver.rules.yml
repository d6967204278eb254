# Alerts on the /metrics page of `kubejoin approver run`.
groups:
  - name: kubejoin-approver
    rules:
      - alert: KubejoinApproverMissing
        expr: absent(kubejoin_approver_leader)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape any replica of kubejoin's approver.
          description: Without one, serving CSRs and joins with bound or pool tokens stay pending. Check its pods.

      - alert: KubejoinApproverNoLeader
        expr: max without (instance, pod, node) (kubejoin_approver_leader) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of kubejoin's approver is the leader, so no CSR is being approved.
          description: Their logs name the cause.

      - alert: KubejoinApproverRequestWaiting
        expr: kubejoin_approver_leader == 1 and kubejoin_approver_oldest_pending_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kubejoin's approver has left a CSR pending for more than 20 minutes.
          description: To see which CSR and why, run kubejoin doctor cluster.

      - alert: KubejoinApproverDenying
        # A rule's counter first appears with its first denial, which increase() does not see.
        expr: |
          increase(kubejoin_approver_decisions_total{outcome="deny"}[15m]) > 0
          or (
            kubejoin_approver_decisions_total{outcome="deny"}
            unless kubejoin_approver_decisions_total{outcome="deny"} offset 15m
          )
        labels:
          severity: warning
        annotations:
          summary: kubejoin's approver has denied a CSR by its rule {{ $labels.rule }}.
          description: Its log names the CSR and the requester.

      - alert: KubejoinApproverWatchesBreaking
        expr: increase(kubejoin_approver_watch_restarts_total[15m]) > 20
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The approver at {{ $labels.instance }} keeps losing its watches.
          description: It decides nothing while one is broken. Its log names the cause of each break.
