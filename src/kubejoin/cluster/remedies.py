"""Findings about a control plane's own settings, which no API request can change."""

from dataclasses import dataclass

from kubejoin.cluster.publication import PATH
from kubejoin.cluster.rights import ALWAYS_ALLOW, Opening
from kubejoin.findings import Cause, Finding, command, error, info, operands, warning
from kubejoin.formats.fields import objects_at
from kubejoin.kube.api import Api, path_of

_SNAP = "/var/snap/microk8s/current"
_MICROK8S_PORT = 16443


@dataclass(frozen=True)
class Remedies:
    microk8s: bool

    @classmethod
    def of(cls, api: Api) -> "Remedies":
        nodes = api.get_or_empty(path_of("/api/v1/nodes", labelSelector="microk8s.io/cluster", limit=1))
        return cls(bool(objects_at(nodes, "items")) or api.server.endpoint.port == _MICROK8S_PORT)

    def tokens_off(self) -> Finding:
        return error(
            Cause.BOOTSTRAP_AUTH_DISABLED,
            "The API server does not accept bootstrap tokens.",
            "a token that was just stored does not authenticate",
            fix=self._set("kube-apiserver", "--enable-bootstrap-token-auth=true"),
        )

    def no_csr_signer(self, evidence: str) -> Finding:
        folder = f"{_SNAP}/certs" if self.microk8s else "/etc/kubernetes/pki"
        flags = f"--cluster-signing-cert-file={folder}/ca.crt and --cluster-signing-key-file={folder}/ca.key"
        return error(
            Cause.CSR_SIGNER_MISSING,
            "Nothing signs approved CSRs, so no node can get a certificate.",
            evidence,
            fix=f"{self._set('kube-controller-manager', flags)} Its --controllers must include csrsigning.",
        )

    def no_bootstrap_signer(self) -> Finding:
        return info(
            Cause.TOKEN_NOT_SIGNED,
            "No controller signs cluster-info. kubejoin signs for its own tokens; other tools' stay unsigned.",
            fix=self._set("kube-controller-manager", "--controllers=*,bootstrapsigner,tokencleaner"),
        )

    def anonymous_off(self, evidence: str) -> Finding:
        opening = (
            "run `microk8s enable rbac`."
            if self.microk8s
            else f"give kube-apiserver --anonymous-auth=true, or list {PATH} under anonymous.conditions "
            "in its --authentication-config."
        )
        return warning(
            Cause.ANONYMOUS_ACCESS_DENIED,
            "Anonymous access is off, so a join command with a pin cannot fetch the CA.",
            evidence,
            fix=f"Hand out a file instead: kubejoin token create --discovery-file FILE. Or {opening}",
        )

    def authorization_off(self) -> Finding:
        return warning(
            Cause.AUTHORIZATION_OFF,
            "Every credential, a bootstrap token included, has full access to this cluster.",
            ALWAYS_ALLOW,
            fix=self._authorize(),
        )

    def node_restriction_off(self) -> Finding:
        return warning(
            Cause.NODE_RESTRICTION_OFF,
            "Any node may change any other's Node, its addresses included.",
            "in a dry run, one node was allowed to register another",
            fix=self._set("kube-apiserver", "NodeRestriction among its --enable-admission-plugins"),
        )

    def closing(self, openings: list[Opening]) -> str:
        """How to stop tokens from being approved as any node."""
        steps = [self._authorize()] if any(not each.binding for each in openings) else []
        if names := [each.binding for each in openings if each.binding]:
            delete = command("kubectl", "delete", "clusterrolebinding", *operands(*names))
            steps.append(f"If nothing else relies on that grant, run: {delete}")
        return " ".join(steps)

    def _authorize(self) -> str:
        if self.microk8s:
            return "On a control plane, run `microk8s enable rbac`."
        return self._set("kube-apiserver", "--authorization-mode=Node,RBAC")

    def _set(self, program: str, flags: str) -> str:
        if self.microk8s:
            restart = "sudo snap restart microk8s.daemon-kubelite"
            return f"On each control plane, put {flags} in {_SNAP}/args/{program} and run `{restart}`."
        return (
            f"On each control plane, start {program} with {flags} "
            f"(kubeadm: in /etc/kubernetes/manifests/{program}.yaml)."
        )
