"""The commands that findings advise, worded for one node. Pure."""

from dataclasses import field

from kubejoin.findings import command
from kubejoin.findings.advice import SystemAdvice
from kubejoin.frozen import frozen

PIN_FLAG = "--discovery-token-ca-cert-hash"


@frozen
class Advice:
    """What a node's system supplies to the findings about it."""

    unit: str
    restart_command: str = ""
    """Empty where kubejoin knows no way to restart the agent."""
    log_command: str = ""
    flags: tuple[str, ...] = ()
    """What a kubejoin command needs to work on this same node."""
    target_from: tuple[str, str] | None = None
    kubeconfig_is_trusted: bool = True
    """False where another user may write it. They must not choose where a token is sent."""
    holds_ca_key: bool = False
    """Whether this is a control-plane host that can sign its kubelet's certificates."""
    system: SystemAdvice = field(default_factory=SystemAdvice)

    def kubejoin(self, *words: str) -> str:
        return command("kubejoin", *words, *self.flags)

    def run(self, *words: str) -> str:
        return f"Run: {self.kubejoin(*words)}"

    def signing(self, verb: str) -> str:
        """The command that gets the kubelet a certificate, with nobody approving where that can be."""
        return self.kubejoin(verb, *(["--control-plane"] if self.holds_ca_key else []))

    @property
    def restart(self) -> str:
        return f"Run: {self.restart_command}" if self.restart_command else f"Start {self.unit} again."

    @property
    def new_client_certificate(self) -> str:
        if self.holds_ca_key:
            return f"Run: {self.signing('repair')}"
        if self.target_from:
            source, target = self.target_from
            repair = self.kubejoin("repair", target)
            return f"To keep the Node and its pods, run `{source}` on the control plane, then here: {repair}"
        return (
            "To keep the Node and its pods, create a token on the control plane (kubejoin token create), "
            f"then run here: {self.repair_with_a_token}"
        )

    @property
    def repair_with_a_token(self) -> str:
        pin = () if self.kubeconfig_is_trusted else (PIN_FLAG, "PIN")
        return self.kubejoin("repair", "--token", "TOKEN", *pin)

    @property
    def server_does_not_verify(self) -> str:
        """For a node that has joined, this means that the cluster's CA or its address has changed."""
        if self.target_from:
            return f"The cluster has moved, or its CA was replaced. {self.new_client_certificate}"
        return (
            f"If the cluster has moved, run `{self.kubejoin('repair', 'HOST:PORT')}`. If its CA was replaced, "
            "get the CA pin and a token on the control plane, and run: "
            + self.kubejoin("repair", PIN_FLAG, "PIN", "--token", "TOKEN")
        )

    def join_as(self, name: str, profile: str, server: str, pins: str, ips: str) -> str:
        """How to join the same cluster under another name. Values that are not known are empty."""
        if self.target_from:
            source, line = self.target_from[0], [self.target_from[1], "--worker"]
        else:
            server, pins = (server, pins) if self.kubeconfig_is_trusted else ("", "")
            source = "kubejoin token create"
            line = [server or "HOST:PORT", "--token", "TOKEN", PIN_FLAG, pins or "PIN"]
        line += ["--node-ip", ips] if ips else []
        line += [] if "--profile" in self.flags else ["--profile", profile]
        join = self.kubejoin("join", *line, "--node-name", name, "--force")
        return f"run `{source}` on the control plane, then here: {join}"
