# Install this chart with `--namespace kubejoin-system`. kubejoin's docs/approver.md explains the policy.

image:
  # kubejoin's image is in no public registry. The default is the name that it has when you import its archive on a node.
  repository: localhost/kubejoin
  # The default is the chart's appVersion.
  tag: ""
  # A digest such as sha256:0123... is used instead of the tag.
  digest: ""
  # Always, IfNotPresent or Never. The default is Kubernetes'.
  pullPolicy: ""

# Secrets in kubejoin-system, as in [{name: registry}].
imagePullSecrets: []

# Each replica needs a different node. Use 2 if the cluster has several control-plane hosts.
replicaCount: 1

# The policy flags of `kubejoin approver run`.
policy:
  # --allow-cidr: the ranges of IP addresses that a node without a binding may request.
  allowCIDRs: []
  # --allow-name: regular expressions for the whole DNS names that a node without a binding may request.
  allowNames: []
  # --verify-dns: also allow a DNS name that resolves only to IP addresses in the CSR.
  verifyDNS: false
  # --deny: deny a CSR that the policy refuses, instead of leaving it pending.
  deny: false
  # --shared-cidr: ranges that several nodes may report at once, such as a Docker bridge's.
  sharedCIDRs: []
  # --service-cidr: additional ranges that no node may request.
  serviceCIDRs: []
  # --cluster-domain: additional domains under which no node may request a name.
  clusterDomains: []
  # --reserve: additional DNS names and IP addresses that no node may request.
  reserve: []
  # --max-lifetime: the longest expirationSeconds that a CSR may ask for, such as 720h. The default is 8808h.
  maxLifetime: ""

# --api-server: API servers to try before the `kubernetes` Service, each as HOST:PORT.
# On a control-plane node, the default is the one on that node.
apiServers: []

# The pods run on control-plane nodes unless you set anyNode or nodeSelector. A managed cluster needs one of the two.
# Whoever has root on a pod's node can approve CSRs.
anyNode: false
nodeSelector: {}
# These are added to the tolerations for control-plane nodes and for nodes that are not ready yet.
tolerations: []
priorityClassName: system-cluster-critical

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 256Mi

podLabels: {}
podAnnotations: {}

# Environment variables, such as kubelet-csr-approver's: [{name: PROVIDER_REGEX, value: '^node-\d+$'}].
extraEnv: []

# The pods use the host's network, so both ports must be free on the node.
metrics:
  # /metrics is served on all of the node's addresses, without authentication.
  enabled: true
  port: 9580
  # A PodMonitor for Prometheus Operator, whose CRDs must be installed.
  podMonitor:
    enabled: false
    # The labels by which your Prometheus selects PodMonitors.
    labels: {}
    # The default is your Prometheus's scrape interval.
    interval: ""
health:
  # /healthz and /readyz are served on 127.0.0.1.
  port: 9581
