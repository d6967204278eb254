"""kubejoin join --control-plane: checks everything, lets the installed kubeadm add this host, and verifies that.

From before the first file changes until kubeadm has finished, the record is in phase `installing` and lists
every file that kubeadm may write. So a failure, or the run after a kill, can roll the attempt back.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kubejoin.cluster import key_secret, quorum, shared_keys
from kubejoin.cluster.control_plane import is_a_host
from kubejoin.cluster.session import remove
from kubejoin.cluster.tokens import revoke_tokens
from kubejoin.cluster.turn import taking_a_turn
from kubejoin.commands.control_plane_checks import Admission, admit, check_etcd, check_host
from kubejoin.commands.control_plane_leave import take_down
from kubejoin.commands.request import JoinRequest
from kubejoin.enroll.base import Session
from kubejoin.enroll.bootstrap import token_of
from kubejoin.findings import Cause, Failure, error, warning
from kubejoin.formats import documents
from kubejoin.formats.version import Release
from kubejoin.host import files, machine
from kubejoin.kube import kubeconfig
from kubejoin.kube.api import Api, node_path
from kubejoin.kube.etcd import Member
from kubejoin.kube.nodes import Node
from kubejoin.lifecycle.control_plane import clients, restarts
from kubejoin.lifecycle.control_plane.model import SIGNING_DURATION
from kubejoin.lifecycle.membership import is_same_machine, unfinished
from kubejoin.lifecycle.record import Phase
from kubejoin.lifecycle.writer import Changes, Writer
from kubejoin.pki.request import Subject
from kubejoin.pki.signing import issue
from kubejoin.run import Run
from kubejoin.systems.kubeadm import joining_host, program
from kubejoin.systems.kubeadm.control_plane import API_SERVER, MANIFESTS
from kubejoin.systems.kubeadm.join_failure import with_its_learner
from kubejoin.systems.kubeadm.new_node import BOOTSTRAP, INSTANCE
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.rotating import ROTATE_SERVING

_MANIFEST = f"{MANIFESTS}/{API_SERVER}.yaml"
_CONFIGURATION, _DISCOVERY = "kubeadm.yaml", "kubeadm-discovery.conf"
_UNDO_SECONDS = 60.0


class ControlPlaneJoin:
    """One host's join. `changes` is what it has done."""

    def __init__(self, request: JoinRequest, session: Session, run: Run, resources: ExitStack) -> None:
        assert isinstance(request.node.profile, KubeletProfile) and request.desired.join
        self.changes = Changes()
        self._request, self._session, self._run, self._resources = request, session, run, resources
        self._node, self._profile, self._goal = request.node, request.node.profile, request.desired.join
        self._pending = self._node.ledger.pending
        self._removed_learner: Member | None = None

    def has_joined(self) -> bool:
        """Whether this is one of the cluster's control-plane hosts already. Any other node is refused."""
        installed, record, held = (
            self._profile.read(),
            self._node.ledger.load(),
            self._profile.control_plane(),
        )
        if record and self._is_under_way():
            if record.node_name != self._goal.name:
                summary = f"An unfinished join named this host {record.node_name}, not {self._goal.name}."
                raise Failure(
                    error(
                        Cause.NODE_NAME_MISMATCH,
                        summary,
                        fix=f"To finish the earlier join, add --node-name {record.node_name}.",
                    )
                )
            return False
        if record and record.phase == "leaving":
            raise Failure(unfinished(record, ("--control-plane", *self._node.flags)))
        if held and held.components and self._session.contact.answers_to(held.ca):
            return True
        if (held and held.components) or installed.client or installed.server:
            leave = "`kubejoin leave --control-plane`" if held else "`kubejoin leave`, or `kubeadm reset`"
            summary = "This machine is already " + ("another cluster's control plane." if held else "a node.")
            raise Failure(
                error(Cause.LEFTOVER_STATE, summary, fix=f"Drain it, and run {leave}. Then run this again.")
            )
        return False

    def check(self) -> Admission:
        """All that can be known without a change."""
        resumes = self._is_under_way()
        admission = admit(self._request, self._session, self._run, self._resources, resumes=resumes)
        if not resumes:  # What an unfinished join left would pass for faults.
            check_host(self._request, self._session, admission, self._run)
            check_etcd(admission, self._run)
        return admission

    def paths(self, admission: Admission) -> list[Path]:
        """The files that the join may write."""
        named = [
            *shared_keys.places(admission.configuration).values(),
            *joining_host.made_by_kubeadm(admission.configuration),
            BOOTSTRAP,
            INSTANCE,
        ]
        return list(dict.fromkeys([*map(self._profile.root.path, named), *self._profile.paths()]))

    def perform(self) -> None:
        request, run, resumes = self._request, self._run, self._is_under_way()
        program.end_earlier(self._pending.path(_CONFIGURATION), run)
        admission = admit(request, self._session, run, self._resources, resumes=resumes)
        kubeadm = None if resumes else check_host(request, self._session, admission, run)
        with taking_a_turn(admission.api, admission.identity.name):
            if resumes and not self._roll_back(admission):
                run.say(
                    "resume",
                    "etcd has made this host a voting member already, so the join resumes from there",
                )
                self._run_last_phase(admission)
            else:
                kubeadm = kubeadm or check_host(request, self._session, admission, run)
                assert kubeadm, "the host's checks have found it"
                check_etcd(admission, run)
                self._attempt(admission, kubeadm)
        self._pending.discard()
        self._save("installed")
        if held := self._profile.control_plane():
            restarts.await_health(held.components, held, run, self._restart_the_kubelet)

    def conclude(self) -> None:
        """Delete the token and its uploaded keys, and check that the Node has the control-plane role."""
        held, run = self._profile.control_plane(), self._run.at_least(_UNDO_SECONDS)
        server, token = (
            self._session.server_for(None),
            self._session.api and token_of(self._session.api.credential),
        )
        assert held and server
        name = self._profile.read().node_name or self._goal.name
        with Api(server, clients.administrator(held, run.clock.now(), may_sign=True), run) as api:
            if token and key_secret.holder(api, token.id) == name and not self._request.options.dry_run:
                revoke_tokens(api, [token.id])
                run.say("token", f"Deleted token {token.id}, and the keys that were uploaded for it")
            if not is_a_host(api.get_or_none(node_path(name))):
                summary = f"Node {name} lacks the control plane's label, so an earlier join did not finish."
                fix = "Run `kubejoin leave --control-plane`, and then this command again."
                run.note(error(Cause.CONTROL_PLANE_JOIN_FAILED, summary, fix=fix))

    def mark_joined(self) -> None:
        if (record := self._node.ledger.load()) and record.phase == "installed":
            self._save("joined")

    def _is_under_way(self) -> bool:
        record = self._node.ledger.load()
        paths = (
            {original.path for original in record.originals}
            if record and record.phase == "installing"
            else ()
        )
        return _MANIFEST in paths

    def _attempt(self, admission: Admission, kubeadm: Release) -> None:
        try:
            self._prepare(admission, kubeadm)
            self._run.say(
                "kubeadm",
                f"Running kubeadm {kubeadm}, which pulls the images, starts the static pods and adds the etcd member",
            )
            self.changes.started = True
            program.join(self._pending.path(_CONFIGURATION), self._goal.ignore, self._run)
        except (Failure, OSError, KeyboardInterrupt) as problem:
            self._removed_learner = None  # That of an earlier attempt says nothing of this one.
            try:
                if self._is_under_way() and self._roll_back(admission):
                    self.changes = Changes()
                elif self._is_under_way():
                    summary = "This host is already a voting member of etcd, so the join was not rolled back."
                    fix = "Keep it running, and run the same command again to finish."
                    self._run.warn(warning(Cause.CONTROL_PLANE_JOIN_FAILED, summary, fix=fix))
            except Failure as second:
                self._run.note(*second.findings)
            if isinstance(problem, Failure) and self._removed_learner:
                raise Failure(with_its_learner(problem.finding, self._removed_learner)) from None
            raise

    def _prepare(self, admission: Admission, kubeadm: Release) -> None:
        """Put the shared files in place, and the kubelet's certificates, so that it needs nobody's approval."""
        profile, identity, api, now = self._profile, admission.identity, admission.api, self._run.clock.now()
        installed = profile.read()
        writer = Writer(self._node, identity.name, installed, self.changes, self._run)
        record = writer.joining(api.server, installed)
        record = replace(
            record, serving_names=tuple(identity.names.texts()) if admission.wants_serving else ()
        )
        shared = [
            files.File(
                profile.root.path(path),
                admission.keys.contents[name],
                files.PUBLIC if name.endswith(".crt") else files.PRIVATE,
            )
            for name, path in shared_keys.places(admission.configuration).items()
        ]
        record = self._node.ledger.watch(replace(record, phase="installing"), self.paths(admission))
        writer.write(record, shared, "installing", "the control plane's shared keys")
        client_store, serving_store = profile.stores(profile.layout())
        ca, ends = admission.keys.ca, now + SIGNING_DURATION
        steps = client_store.holding(issue(Subject.node(identity.name), "client", ca, now, ends))
        if admission.wants_serving:
            subject = Subject.node(identity.name, identity.names)
            steps += serving_store.holding(issue(subject, "server", ca, now, ends))
        writer.write(writer.record, steps, "installing", "the kubelet's certificates")
        self._write_input(admission, kubeadm)
        if (body := api.get_or_none(node_path(identity.name))) and Node.of(body).ready:
            # It is this machine's or was taken by force, and kubeadm refuses it.
            remove(api, node_path(identity.name))

    def _write_input(self, admission: Admission, kubeadm: Release) -> None:
        api, given, options = admission.api, self._request.control_plane, self._request.options
        assert api.credential.pair and given
        flags = (
            [("node-ip", ",".join(map(str, self._request.desired.ips)))] if self._request.desired.ips else []
        )
        if admission.wants_serving and not admission.settings.kubelet_asks:
            flags.append((ROTATE_SERVING, "true"))  # An upgrade keeps the flags, and writes config.yaml anew.
        configuration = joining_host.join_configuration(
            kubeadm,
            given,
            self._profile.settings,
            name=admission.identity.name,
            address=admission.address,
            kubelet_flags=[flag for flag in flags if flag[0] not in dict(self._profile.settings.extra_args)],
            discovery_file=str(self._pending.path(_DISCOVERY)),
            patches=None if options.patches is None else str(Path(options.patches).absolute()),
        )
        self._pending.write(
            _DISCOVERY, kubeconfig.render(api.server, kubeconfig.inline_user(api.credential.pair)).encode()
        )
        self._pending.write(_CONFIGURATION, documents.dump(configuration).encode())

    def _roll_back(self, admission: Admission) -> bool:
        """Undo the attempt on this host and in the cluster. Returns False, and keeps it, if etcd has it as a voter."""
        run, record = self._run.at_least(_UNDO_SECONDS), self._node.ledger.load()
        assert record
        held = self._profile.control_plane()
        if etcd := admission.etcd and admission.etcd.for_run(run):
            members = run.retry(etcd.members)
            if own := admission.own_member(members, held.etcd if held else None):
                if not own.is_learner and (own.name or quorum.against_removal(members, own)):
                    return False
                etcd.remove(own, [each for each in members if each != own and not each.problem])
                self._removed_learner = own
                run.say("undo", "Removed this host's learner from etcd")
        take_down(self._node, held, record, run, keeps_data=False)
        with admission.api.for_run(run) as api:
            path = node_path(admission.identity.name)
            if (body := api.get_or_none(path)) and is_same_machine(
                Node.of(body), machine.this_machine(Path("/")), ()
            ):
                remove(api, path)
        run.say("undo", "Restored this host's files")
        return True

    def _run_last_phase(self, admission: Admission) -> None:
        """Run the one phase that follows etcd's promotion. A whole `kubeadm join` refuses a half-joined host."""
        if kubeadm := program.installed_kubeadm(self._run):
            self._write_input(admission, kubeadm)  # Its credential may have run out.
        self._restart_the_kubelet()
        program.mark_the_node(self._pending.path(_CONFIGURATION), self._run)
        if self._profile.kubeconfig.exists():
            files.apply(files.Absent(self._profile.root.path(BOOTSTRAP)))
        self.changes.changed = self.changes.started = True

    def _restart_the_kubelet(self) -> None:
        if service := self._profile.service(self._run.at_least(_UNDO_SECONDS)):
            service.restart()

    def _save(self, phase: Phase) -> None:
        record = self._node.ledger.load()
        assert record
        self._node.ledger.save(replace(record, phase=phase))
