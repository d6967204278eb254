"""Examines a node that has joined, whichever tool joined it."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from kubejoin.commands.local import LocalNode, open_node
from kubejoin.commands.status import examine
from kubejoin.doctor import certificates
from kubejoin.doctor.checklist import Checklist
from kubejoin.findings import Cause, Failure, Finding, Report, command, error, warning
from kubejoin.host import machine
from kubejoin.host.accounts import is_another_users
from kubejoin.host.services import restart_command
from kubejoin.kube.api import Api
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.nodes import Node
from kubejoin.kube.settings import read_settings
from kubejoin.kubelet.exit_causes import AGAIN
from kubejoin.options import NodeOptions
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run
from kubejoin.systems.rotating import RotatingKubelet

STEPS = ("layout", "files", "client", "cluster", "name", "addresses", "serving", "agent", "port")
_STEP_OF = {
    Cause.CREDENTIAL_FILE_BROKEN: "files",
    Cause.FILE_ACCESS_FAILED: "files",
    Cause.LEFTOVER_STATE: "files",
    Cause.CLIENT_CERT_EXPIRED: "client",
    Cause.SERVING_CERT_EXPIRED: "serving",
    Cause.SERVING_CERT_SELF_SIGNED: "serving",
    Cause.SERVING_CSR_UNAPPROVED: "serving",
    Cause.NODE_IP_WRONG: "serving",
    Cause.NODE_NOT_REGISTERED: "agent",
    Cause.KUBELET_API_OPEN: "port",
}
_TIMEOUT = 20.0
_PORT_SECONDS = 2.0


def diagnose_node(options: NodeOptions, *, progress: Listener | None = None) -> Report:
    """All that `status` reports, and then the name, the addresses, the agent and what its port serves."""
    run = Run(options.timeout or _TIMEOUT, progress, retries=False)

    def everything() -> None:
        checks = Checklist(run, STEPS)
        with open_node(options, run, lock=False) as node:
            node.require(changing=False)
            checks.passed("layout", f"{node.profile.name}, with {node.profile.kubeconfig}")
            checks.found("name", _name_fault(node))
            registered = examine(node, run)
            verified = _verifies_kubelets(node, run)
            run.findings[:] = [_graded(finding, verified) for finding in run.findings]
            for finding in list(run.findings):
                checks.found(_STEP_OF.get(finding.cause, "cluster"), finding)
            checks.found("files", certificates.strictness(node.installed.ca))
            _tick_off(node, checks, run)
            if node.profile.root.is_host:
                _check_the_machine(node, registered, checks, run, verified=verified)
            _leave_out_consequences(run)
            # Faults of the serving certificate come last: they stop only logs.
            run.findings.sort(key=lambda finding: finding.cause.startswith("serving-"))

    return run.report(everything)


def _verifies_kubelets(node: LocalNode, run: Run) -> bool | None:
    """None where the cluster does not publish its API server's flags."""
    installed = node.installed
    if run.result["accepted"] and installed.server:
        with suppress(Failure), Api(installed.server, installed.credential, run) as api:
            settings = read_settings([api], None)
            return None if settings.kubeadm is None else settings.verifies_kubelets
    return None


def _graded(finding: Finding, verified: bool | None) -> Finding:
    """A self-signed certificate is kubeadm's default, and harmless until the API server verifies kubelets."""
    if finding.cause != Cause.SERVING_CERT_SELF_SIGNED or verified is None:
        return finding
    why = (
        "the API server verifies kubelets, so kubectl logs and exec fail"
        if verified
        else "the API server does not verify kubelets, so kubectl logs and exec work"
    )
    return replace(finding, severity="error" if verified else "info", evidence=(*finding.evidence, why))


def _tick_off(node: LocalNode, checks: Checklist, run: Run) -> None:
    installed = node.installed
    checks.passed("files", "each one loads, and each key is its certificate's")
    checks.passed("name", node.name)
    for step, pair in (("client", installed.client), ("serving", installed.serving)):
        if pair:
            checks.passed(step, f"from {pair.leaf.issuer}, until {pair.leaf.not_after:%Y-%m-%d}")
    if run.result["accepted"]:
        checks.passed("cluster", f"{run.result['server']} accepts the node")


def _name_fault(node: LocalNode) -> Finding | None:
    profile, certified = node.profile, node.installed.node_name
    # Only a kubelet's flags can be read, and under --root the host name is another machine's.
    default = profile.default_name() if profile.root.is_host and profile.names_itself else None
    registers = (profile.configured_name() or default or "").lower()
    if not certified or not registers or certified == registers:
        return None
    if certified.lower() == registers:
        return error(
            Cause.NODE_NAME_INVALID,
            f"The client certificate is for {certified}, with capitals, and the kubelet registers {registers}.",
            fix=f"To get a certificate for the lower-case name, {_join_again(node, registers)}",
        )
    return error(
        Cause.NODE_NAME_MISMATCH,
        f"The client certificate is for node {certified}, and the kubelet registers {registers}.",
        "the cluster refuses everything that it writes about itself",
        fix=f"Give the kubelet --hostname-override={command(certified)} and restart it. "
        f"Or, to join as {registers}, {_join_again(node, registers)}",
    )


def _join_again(node: LocalNode, name: str) -> str:
    profile, server = node.profile, node.installed.server
    if profile.target_from:
        source, target = profile.target_from
        line = [target, "--worker"]
    else:
        # Whoever may write the kubeconfig must not choose where a token is sent.
        trusted = server if server and not is_another_users(profile.kubeconfig) else None
        pins = pins_of(trusted.ca) if trusted else ()
        source = "kubejoin token create"
        line = [trusted.endpoint.url if trusted else "HOST:PORT", "--token", "TOKEN"]
        line += ["--discovery-token-ca-cert-hash", ",".join(pins) or "PIN"]
    if isinstance(profile, RotatingKubelet) and (address := profile.running_flag("node-ip")):
        line += ["--node-ip", address]
    join = node.suggest("join", *line, "--profile", profile.name, "--node-name", name, "--force")
    return f"run `{source}` on the control plane, then here: {join}"


def _check_the_machine(
    node: LocalNode, registered: Node | None, checks: Checklist, run: Run, *, verified: bool | None
) -> None:
    profile, own = node.profile, machine.local_addresses()
    if registered and not registered.awaits_cloud and set(registered.addresses.ips).isdisjoint(own):
        example = f", such as --node-ip={own[0]}" if own else ""
        finding = error(
            Cause.NODE_IP_WRONG,
            "The Node reports no address of this machine.",
            f"it reports {registered.addresses}; this machine has {SubjectAltNames.of(own)}",
            fix=f"Give the kubelet the right address{example}, restart it, and run: {node.suggest('repair')}",
        )
        checks.found("addresses", finding)
    elif registered:
        checks.passed("addresses", str(registered.addresses))

    services, restart = profile.services(run), restart_command(profile.unit)
    state = services.state(profile.unit) if services else None
    if services and state and state.failed:
        dead = profile.why_dead(services.log(profile.unit), state.exit_status)
        checks.found("agent", replace(dead, fix=dead.fix.replace(AGAIN, f"then run: {restart}")))
        return
    hosts = [*(ip for ip in (registered.addresses.ips if registered else ()) if ip in own), "127.0.0.1"]
    endpoint = Endpoint(str(hosts[0]), registered.port if registered and registered.port else profile.port)
    chain = certificates.served_at(endpoint, run.within(_PORT_SECONDS))
    if chain is None:
        fix = f"Run: {restart}" if services else f"Start {profile.unit}."
        summary = f"{profile.unit} is not serving on {endpoint}" + (
            "." if state and state.running else ": it is stopped."
        )
        checks.found("agent", error(Cause.NODE_NOT_REGISTERED, summary, fix=fix))
        return
    checks.passed("agent", f"{profile.unit} runs")
    on_disk = node.installed.serving
    if chain and on_disk and chain[0] != on_disk.leaf:
        summary = f"{endpoint} serves another certificate than the one in the node's files."
        fix = f"Restart {profile.unit}. If that does not help, see which file its --tls-cert-file names."
        checks.found(
            "port", warning(Cause.CREDENTIAL_FILE_BROKEN, summary, f"it is {chain[0].subject}", fix=fix)
        )
    wanted = SubjectAltNames(ips=registered.addresses.ips if registered else ())
    known = {finding.cause for finding in run.findings if finding.severity == "error" or chain}
    faults = certificates.serving_faults(
        chain, node.installed.ca or (), wanted, datetime.now(UTC), verified=bool(verified)
    )
    for fault in faults:
        if fault.cause not in known:
            run.findings[:] = [finding for finding in run.findings if finding.cause != fault.cause]
            checks.found("port", _graded(fault, verified))
    if chain:
        checks.passed("port", f"{endpoint} serves {chain[0].names}")


def _leave_out_consequences(run: Run) -> None:
    """An agent with a wrong name or unusable credentials dies, or never registers, for that reason alone."""
    roots = {
        Cause.CLIENT_CERT_EXPIRED,
        Cause.CREDENTIAL_FILE_BROKEN,
        Cause.NODE_NAME_MISMATCH,
        Cause.NODE_NAME_INVALID,
        Cause.NODE_CA_WRONG,
    }
    first = next((f for f in run.findings if f.cause in roots and f.severity == "error"), None)
    if first:
        consequences = (Cause.NODE_NOT_REGISTERED, Cause.SERVING_CSR_UNAPPROVED)
        run.findings[:] = [finding for finding in run.findings if finding.cause not in consequences]
