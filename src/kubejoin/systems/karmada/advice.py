"""The commands of a Karmada control plane, whose programs are Deployments in the cluster that hosts it."""

from kubejoin.findings.advice import ControlPlaneAdvice

_AS_ADMIN = "--kubeconfig KARMADA_KUBECONFIG"

CONTROL_PLANE = ControlPlaneAdvice(
    new_token=f"`kubejoin token create {_AS_ADMIN}` or `karmadactl token create --print-register-command`",
    prepare=f"kubejoin cluster prepare {_AS_ADMIN}",
    ca_file="the CA in the kubeconfig of Karmada's administrator (certificate-authority-data, decoded)",
    usual_ports=(5443, 32443),
    renew_certificate="In the cluster that hosts Karmada, put a new certificate from the same CA in the Secret "
    "that karmada-apiserver mounts, and restart that Deployment",
    add_name="reissue it with {name} (the operator: spec.components.karmadaAPIServer.certSANs; Helm: "
    "certs.auto.hosts; `karmadactl init`: --cert-external-ip= or --cert-external-dns=)",
    set_flags="In the cluster that hosts Karmada, give Karmada's {program} {flags} (the operator: extraArgs "
    "in the Karmada resource; otherwise its Deployment)",
    # With "*" it would run the workloads' controllers too, which Karmada leaves to the members.
    token_controllers="bootstrapsigner and tokencleaner among its controllers",
)
