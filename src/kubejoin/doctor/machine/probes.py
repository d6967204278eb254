"""Chooses the doctors that suit a kind of machine, and finds their input in the machine's own files."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kubejoin.admin_options import AdminOptions
from kubejoin.doctor.machine.kind import Kind
from kubejoin.doctor.machine.ownership import default_kubeconfigs, others_can_write
from kubejoin.doctor.machine.ranking import KUBELET_API_CAUSES
from kubejoin.doctor.machine.survey import Survey
from kubejoin.findings import BadInput, Cause, Finding, Malformed, Report, command, error
from kubejoin.frozen import frozen
from kubejoin.host.root import Root
from kubejoin.host.text_files import followed
from kubejoin.kube.kubeconfig import Entry, Kubeconfig
from kubejoin.lifecycle.installed import FileReader, exists, is_denied
from kubejoin.options import JoinOptions, NodeOptions, StrPath
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run
from kubejoin.systems import registry
from kubejoin.systems.footprints import Footprint, options_in

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# These findings of `doctor join` are about a new join by kubejoin, and not about the one that has begun.
_NEW_JOIN_CAUSES = (Cause.LEFTOVER_STATE, Cause.CONTROL_PLANE_HOST, *KUBELET_API_CAUSES)
_NEW_JOIN_STEPS = ("name", "version", "host")
_PLAIN_KUBELET_CAUSES = (Cause.HOST_NOT_READY, Cause.KUBELET_CONFIG_WRONG, Cause.VERSION_SKEW)


@frozen
class Outcome:
    """What one doctor reported. `unchecked` says why it did not run, or got nowhere."""

    report: Report | None = None
    unchecked: str = ""
    findings: tuple[Finding, ...] = ()


@frozen
class Probes:
    """The doctors, for one machine. Each is imported when it is chosen."""

    options: NodeOptions
    root: Root
    survey: Survey
    run: Run
    progress: Listener | None

    def of(self, kind: Kind) -> dict[str, Callable[[], Outcome]]:
        """The parts of the examination, by the name that each has in the result."""
        wanted = {
            "node": (self._node, kind is not Kind.HALF_JOINED or self.survey.knows_layout),
            "join": (self._join, kind is Kind.HALF_JOINED),
            "cluster": (self._cluster, kind is Kind.CONTROL_PLANE or self.options.kubeconfig is not None),
        }
        if kind in (Kind.WORKSTATION, Kind.NONE):
            return {"cluster": self._users_cluster} if kind is Kind.WORKSTATION else {}
        return {name: probe for name, (probe, is_wanted) in wanted.items() if is_wanted}

    @property
    def _footprint(self) -> Footprint:
        return self.survey.agents[0].footprint

    @property
    def _timeout(self) -> float | None:
        """Without --timeout, each doctor has its own default. A minimum lets it still read the files."""
        return None if self.options.timeout is None else max(self.run.left(), 0.1)

    def _node(self) -> Outcome:
        if not (self.survey.knows_layout or self.certified_node()):
            return Outcome(unchecked="this control-plane host has no kubelet credentials to examine")
        return Outcome(self._node_report, findings=self._node_report.findings)

    def certified_node(self) -> str:
        """The node of an agent whose data directory is not the usual one, which only `doctor node` can find."""
        if self.survey.knows_layout or not self._footprint.has_own_protocol:
            return ""
        result = self._node_report.result
        return str(result["node_name"]) if result.get("client_certificate") else ""

    @cached_property
    def _node_report(self) -> Report:
        from kubejoin.doctor.node import diagnose_node

        is_known = self.options.profile in registry.PROFILES or self._footprint.has_own_protocol
        profile = self.options.profile if is_known else None
        options = NodeOptions(root=self.options.root, profile=profile, timeout=self._timeout)
        return diagnose_node(options, progress=self.progress)

    def _users_cluster(self) -> Outcome:
        """Under `sudo -E`, HOME and KUBECONFIG are another user's, who would choose what root runs."""
        unasked = default_kubeconfigs() if self.options.kubeconfig is None else ()
        if path := next(filter(others_can_write, unasked), None):
            why = f"another user can change {path}, so root does not use it by default"
            fix = "Run this as that user, or if you trust the file: " + command(
                "kubejoin", "doctor", "--kubeconfig", path
            )
            summary = f"The cluster was not examined: {why}."
            return Outcome(None, why, (error(Cause.FILE_ACCESS_FAILED, summary, fix=fix),))
        return self._with_kubeconfig(self.options.kubeconfig)

    def _cluster(self) -> Outcome:
        if self.options.kubeconfig is not None:
            return self._users_cluster()
        logical = self._footprint.admin_kubeconfig
        if not logical or not exists(self.root.path(logical)):
            return Outcome(unchecked="the host has no admin kubeconfig; name one with --kubeconfig")
        path = self.root.locate(str(self.root.path(logical)), self.root.top)
        try:
            cluster, user = self._entries(path, self.options.context)
        except Malformed as problem:
            return Outcome(unchecked=f"{path} cannot be used: {problem}")
        if _names_files(cluster, user) or user.fields.has("exec"):
            names = f"{path} names files or a program"
            if self.root.folder:
                return Outcome(unchecked=f"{names}, which would be taken from outside --root")
            if others_can_write(path):
                return Outcome(
                    unchecked=f"{names}, and another user can change it; to use it, give --kubeconfig"
                )
        return self._with_kubeconfig(path)

    def _with_kubeconfig(self, path: StrPath | None) -> Outcome:
        from kubejoin.doctor.cluster import diagnose_cluster

        options = AdminOptions(kubeconfig=path, context=self.options.context, timeout=self._timeout)
        report = diagnose_cluster(options, progress=self.progress)
        why = "" if "version" in report.result else "the API server could not be queried with this kubeconfig"
        return Outcome(report, why, report.findings)

    def _entries(self, path: Path, context: str | None = None) -> tuple[Entry, Entry]:
        try:
            content = FileReader(self.root).content(followed(self.root, path))
        except OSError as problem:
            raise Malformed(f"it cannot be read ({problem.strerror})") from None
        return Kubeconfig.parse(content, lambda named: self.root.locate(named, path.parent)).select(context)

    def _join(self) -> Outcome:
        path = self.survey.bootstrap_kubeconfig or self.survey.join_configuration
        if self._footprint.has_own_protocol:
            return self._try(JoinOptions(profile=self._footprint.profile), ())
        if path is None:
            return Outcome(unchecked="found no bootstrap kubeconfig or JoinConfiguration to try a join with")
        try:
            given = (
                self._in_kubeconfig(path) if self.survey.bootstrap_kubeconfig else options_in(self.root, path)
            )
        except (Malformed, BadInput) as problem:
            return self._unusable(path, problem)
        if not (given.discovery_file or (given.targets and (given.token or given.discovery_token))):
            return Outcome(unchecked=f"{path} does not hold a server, a CA and a token")
        # With no_start, it does not wait for an agent that has only just started.
        given = replace(given, no_start=True)
        if self._footprint.profile in registry.PROFILES:
            return self._try(replace(given, profile=self._footprint.profile), _NEW_JOIN_CAUSES, path)
        return self._try(given, (*_NEW_JOIN_CAUSES, *_PLAIN_KUBELET_CAUSES), path)

    def _in_kubeconfig(self, path: Path) -> JoinOptions:
        """A bootstrap kubeconfig is a discovery file, unless the files that it names are under --root."""
        cluster, user = self._entries(path)
        if cluster.fields.flag("insecure-skip-tls-verify"):
            return JoinOptions()
        if self.root.is_host and _names_files(user) and others_can_write(path):
            raise Malformed("another user can change it, so root opens no credential file that it names")
        held = FileReader(self.root).kubeconfig(path)
        if problem := held.broken.get(path):
            raise problem
        if not (held.server and held.ca and held.credential):
            return JoinOptions()
        if self.root.is_host or not _names_files(cluster, user):
            return JoinOptions(discovery_file=self.root.locate(path.name, path.parent))
        ca_file = cluster.path("certificate-authority")
        pins = () if ca_file else pins_of(held.ca)
        return JoinOptions(targets=[held.server.endpoint.url], token=held.token, ca_file=ca_file, pins=pins)

    def _unusable(self, path: Path, problem: Malformed | BadInput) -> Outcome:
        why = (
            f"{path} cannot be used: {problem.finding.summary if isinstance(problem, BadInput) else problem}"
        )
        if is_denied(problem):
            fix = f"Run this as {self.run.advice.platform.administrator}."
            return Outcome(None, why, (error(Cause.FILE_ACCESS_FAILED, f"{why}.", fix=fix),))
        if path != self.survey.bootstrap_kubeconfig:
            return Outcome(unchecked=why)  # Its own tool may take what kubejoin does not.
        fix = "Correct the file and restart the agent, or join again with a new token."
        return Outcome(None, why, (error(Cause.CREDENTIAL_FILE_BROKEN, f"{why}.", fix=fix),))

    def _try(self, given: JoinOptions, ignored: tuple[Cause, ...], path: Path | None = None) -> Outcome:
        """Try the join read-only. Findings of the `ignored` causes are left out."""
        from kubejoin.doctor.join import diagnose_join

        options = replace(given, root=self.options.root, timeout=self._timeout)
        report = diagnose_join(options, progress=self.progress)
        origin = (f"the join was tried with the server, CA and token in {path}",) if path else ()
        findings = [
            replace(f, evidence=(*f.evidence, *origin)) for f in report.findings if f.cause not in ignored
        ]
        if report.exit_code != BadInput.exit_code:
            left_out = _NEW_JOIN_STEPS if path else ()
            checks = [each for each in report.result["checks"] if each["name"] not in left_out]
            return Outcome(
                replace(report, result={**report.result, "checks": checks}), findings=tuple(findings)
            )
        # Nothing was contacted, and the agent may have its input from somewhere that kubejoin does not read.
        doubts = tuple(each.as_warning() for each in findings if each.cause is not Cause.OPTION_UNSUPPORTED)
        return Outcome(None, report.findings[0].summary, doubts)


def _names_files(*entries: Entry) -> bool:
    return any(entry.fields.text(key) for entry in entries for key in _FILE_FIELDS)
