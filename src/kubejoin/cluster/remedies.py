"""Findings about a control plane's own settings, which no API request can change."""

from collections.abc import Collection

from kubejoin.cluster import kubeadm_approval
from kubejoin.cluster.grants import KUBEADM_APPROVAL, withdrawn_by
from kubejoin.cluster.publication import PATH
from kubejoin.cluster.rights import ALWAYS_ALLOW, Opening
from kubejoin.cluster.switches import Switch
from kubejoin.findings import Cause, Finding, command, error, info, operands, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.frozen import frozen


@frozen
class Remedies:
    """Words each of them in one distribution's commands."""

    advice: ControlPlaneAdvice

    @property
    def prepare(self) -> str:
        return f"Run: {self.advice.prepare}"

    def tokens_off(self) -> Finding:
        return error(
            Cause.BOOTSTRAP_AUTH_DISABLED,
            "The API server does not accept bootstrap tokens.",
            "a token that was just stored does not authenticate",
            fix=self.advice.setting("kube-apiserver", "--enable-bootstrap-token-auth=true"),
        )

    def no_csr_signer(self, evidence: str) -> Finding:
        signing = self.advice.setting("kube-controller-manager", self.advice.signing_flags)
        return error(
            Cause.CSR_SIGNER_MISSING,
            "Nothing signs approved CSRs, so no node can get a certificate.",
            evidence,
            fix=f"{signing} Its --controllers must include csrsigning.",
        )

    def no_bootstrap_signer(self) -> Finding:
        return info(
            Cause.TOKEN_NOT_SIGNED,
            "No controller signs cluster-info. kubejoin signs it for the tokens that it "
            "creates; other tokens stay unsigned.",
            fix=self.advice.setting("kube-controller-manager", self.advice.token_controllers),
        )

    def anonymous_off(self, evidence: str) -> Finding:
        opening = (
            f"run `{self.advice.enable_rbac}`."
            if self.advice.enable_rbac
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
            fix=self.advice.setting("kube-apiserver", "NodeRestriction among its --enable-admission-plugins"),
        )

    def plain_tokens_approved(self, found: list[Opening], switches: Collection[Switch]) -> Finding:
        """Tokens can become any node, on a cluster that has these `switches` on."""
        waiting = "until that ends, the control planes' kubelets wait for their serving certificates"
        finding = warning(
            Cause.PLAIN_TOKENS_APPROVED,
            "Whoever holds a plain token can become any node, whatever the bindings say.",
            *(each.description for each in found),
            waiting if Switch.SERVING_CERTS in switches else "",
            fix=self.ending_approval(found, switches),
        )
        is_kubeadms = any(each.binding == KUBEADM_APPROVAL.name for each in found)
        return kubeadm_approval.is_present(finding, switches) if is_kubeadms else finding

    def ending_approval(self, found: list[Opening], switches: Collection[Switch]) -> str:
        """`closing`, but by `cluster prepare` for the grants that it would withdraw."""
        ours = {grant.name for grant in withdrawn_by({*switches, Switch.BOUND_ONLY})}
        others = [each for each in found if each.binding not in ours]
        prepare = f"{self.advice.prepare} {Switch.BOUND_ONLY.flag}"
        if not others:
            return f"Run: {prepare}"
        # Without the switch, the next `cluster prepare` would grant again what was deleted by hand.
        needs_the_switch = others != found or Switch.BOUND_ONLY not in switches
        return f"Run `{prepare}`. " * needs_the_switch + self.closing(others)

    def no_kubelet_config(self, *, is_remembered: bool) -> Finding:
        return error(
            Cause.KUBELET_CONFIG_MISSING,
            "The cluster has no ConfigMap kube-system/kubelet-config, so --serving-certs reaches no kubelet.",
            fix="Give each node its certificate with `kubejoin repair --serving-cert always` on it. Here, run: "
            + self.advice.prepare
            + " --serving-certs=false" * is_remembered,
        )

    def closing(self, openings: list[Opening]) -> str:
        """How to stop tokens from being approved as any node."""
        steps = [self._authorize()] if any(not each.binding for each in openings) else []
        if names := [each.binding for each in openings if each.binding]:
            delete = command("kubectl", "delete", "clusterrolebinding", *operands(*names))
            steps.append(f"If nothing else relies on that grant, run: {delete}")
        return " ".join(steps)

    def _authorize(self) -> str:
        if self.advice.enable_rbac:
            return f"On a control plane, run `{self.advice.enable_rbac}`."
        return self.advice.setting("kube-apiserver", "--authorization-mode=Node,RBAC")
