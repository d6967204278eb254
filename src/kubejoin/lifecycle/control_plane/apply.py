"""Applies a plan's work on a control plane: writes its files, restarts what must be, and updates the cluster."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from kubejoin.cluster import control_plane, quorum
from kubejoin.cluster.turn import taking_a_turn
from kubejoin.findings import Cause, Failure, TransientFailure, error
from kubejoin.frozen import frozen
from kubejoin.host import files
from kubejoin.kube.api import Api
from kubejoin.kube.server import Credential
from kubejoin.lifecycle.certificates import CLIENT, CONTROL_PLANE, SERVING
from kubejoin.lifecycle.control_plane import clients, contents, restarts
from kubejoin.lifecycle.control_plane.model import (
    Component,
    ComponentState,
    ControlPlane,
    ControlPlaneFiles,
    Job,
)
from kubejoin.lifecycle.control_plane.observe import members_of, state_of
from kubejoin.lifecycle.control_plane.process_faults import log_advice
from kubejoin.lifecycle.model import Desired, Observed, Plan, Step
from kubejoin.lifecycle.node import LocalNode
from kubejoin.lifecycle.profile import Credentials
from kubejoin.lifecycle.writer import Changes, Writer
from kubejoin.pki.pin import pins_of
from kubejoin.pki.request import Subject
from kubejoin.pki.succession import with_successors
from kubejoin.run import Run

_QUORUM_SECONDS = 15.0
_PUBLISHING_SECONDS = 30.0


@contextmanager
def turn_of(observed: Observed, name: str, run: Run) -> Iterator[bool]:
    """Holds the control plane's Lease, and says whether it does. Where no API server answers, there is none."""
    plane = observed.control_plane
    if not (observed.host.live and plane and plane.published):
        yield False
        return
    credential = clients.administrator(plane.files, run.clock.now(), may_sign=True)
    with Api(plane.published.server, credential, run) as api, taking_a_turn(api, name):
        yield True


@frozen
class ControlPlaneApplier:
    """Applies one plan. `restart_kubelet` says whether the kubelet runs afterwards."""

    node: LocalNode
    observed: Observed
    desired: Desired
    plan: Plan
    changes: Changes
    run: Run
    restart_kubelet: Callable[[Writer], bool]

    @property
    def _plane(self) -> ControlPlane:
        assert self.observed.control_plane, "only a control plane has such a plan"
        return self.observed.control_plane

    def apply(self) -> bool:
        """Whether every planned restart was made, and each component came back. The verification says what did not."""
        writer = Writer(self.node, self.plan.identity.name, self.observed.installed, self.changes, self.run)
        wanted = contents.renewed_files(self._plane.files, self.plan.actions, self.run.clock.now())
        earlier = {files.observe(each.path): each.path.stat().st_mtime_ns for each in wanted}
        if wanted:
            self._write(wanted, list(earlier))
        if self.plan.action(Step.SIGN_FOR_KUBELET):
            self._sign_for_the_kubelet(writer)
        restarted = len(self.changes.restarted)
        if self.observed.host.live and (unhealthy := self._restart(writer)):
            if earlier and not self._was_down:
                raise self._roll_back(earlier, unhealthy, writer)
            return False
        self._publish()
        return len(self.changes.restarted) - restarted == sum(
            a.step is Step.RELOAD for a in self.plan.actions
        )

    @property
    def _was_down(self) -> bool:
        """Whether the host needs this run to work at all. If so, restoring the previous files cannot help."""
        return self.plan.revives and any(state.problem for state in self._plane.states.values())

    def _files(self) -> ControlPlaneFiles:
        found = self.node.profile.control_plane()
        return found or self._plane.files

    def _write(self, wanted: Sequence[files.File], earlier: Sequence[files.State]) -> None:
        files.rehearse(wanted)
        self.changes.backup = self.node.ledger.keep_aside(earlier, self.run.clock.now())
        self.changes.changed = True
        held = self._plane.files
        signed = {
            path for a in self.plan.actions if a.step in (Step.RENEW_CA, Step.REISSUE) for path in a.paths
        }
        for each in wanted:
            files.apply(each)
            self.changes.files.append(str(each.path))
            if each.path in signed:
                self.changes.renewed.append((held.authorities.get(each.path) or held.leaves[each.path]).name)
        self.run.say(
            "write", f"Wrote {len(wanted)} files, and backed up the previous ones in {self.changes.backup}"
        )

    def _sign_for_the_kubelet(self, writer: Writer) -> None:
        held, installed, now = self._files(), self.observed.installed, self.run.clock.now()
        server = installed.server or clients.shared_api_server(held)
        assert server, "a plan signs for a kubelet only where it knows its server"
        server = replace(server, ca=with_successors(server.ca or held.ca, held.ca, now))
        name = self.plan.identity.name
        signed = {
            action.role: contents.kubelets_certificate(
                held, action.role, Subject.node(name, action.names), now
            )
            for action in self.plan.actions
            if action.step is Step.SIGN_FOR_KUBELET and action.role
        }
        served = signed.get(SERVING, installed.serving or installed.unused_serving)
        record = replace(writer.record, server=server.endpoint.url, ca_pins=pins_of(server.ca))
        writer.write(record, self.node.profile.store(Credentials(server, signed[CLIENT], served)), "mending")
        self.changes.certificates += signed

    def _restart(self, writer: Writer) -> Mapping[str, ComponentState]:
        """Restart the planned components. Returns those that should be healthy now and are not."""
        held, process = self._files(), self.observed.process
        planned = {
            path for action in self.plan.actions if action.step is Step.RELOAD for path in action.paths
        }
        chosen = [each for each in held.components if each.manifest in planned]
        is_down = process is None or process.state in ("stopped", "dead")
        if (writer.owes_restart or (chosen and is_down)) and not self.restart_kubelet(writer):
            return {}

        def await_health(components: Sequence[Component]) -> Mapping[str, ComponentState]:
            return restarts.await_health(components, held, self.run, partial(self.restart_kubelet, writer))

        was_healthy = [each for each in held.components if not self._plane.states[each.name].problem]
        for component in chosen:
            if component.job is Job.ETCD and not self._etcd_can_spare_it(component, held):
                continue
            self.run.say("restart", f"Restarting {component.name}")
            self.changes.changed = True
            self.changes.restarted.append(component.name)
            restarts.stop(component, self.run)
            # On a host that is down, none can come back before the others have been restarted too.
            is_alone = component in was_healthy and (component.job is Job.ETCD or not self._was_down)
            if is_alone and (unhealthy := await_health([component])):
                return unhealthy
        watched = held.components if self._was_down else was_healthy
        return await_health(watched) if watched and (chosen or self.changes.files) else {}

    def _etcd_can_spare_it(self, component: Component, held: ControlPlaneFiles) -> bool:
        """Asked just before the restart, since the last host's member may still be catching up."""
        force = self.observed.advice.kubejoin("repair", "--control-plane", "--force")

        def check() -> None:
            plane = ControlPlane(held, members=members_of(held, self.run))
            if (own := plane.own_member) is None:
                if state_of(component, held, Credential(), self.run).problem:
                    return  # It is down already, so a restart cannot cost the quorum.
                summary = (
                    "etcd was not restarted: it is healthy, but its member list does not include this host."
                )
                fix = f"Correct --name and --initial-advertise-peer-urls in {component.manifest}."
                raise TransientFailure(
                    error(Cause.ETCD_QUORUM_AT_RISK, summary, *quorum.states(plane.members), fix=fix)
                )
            finding = quorum.against_restart(plane.members, own, accept_a_pause=force)
            is_accepted = (
                self.desired.repairs and self.desired.force and not quorum.repair_advice(plane.members)
            )
            if finding and not is_accepted:
                raise TransientFailure(finding) if quorum.repair_advice(plane.members) else Failure(finding)

        try:
            self.run.for_its_own(_QUORUM_SECONDS).retry(check)
        except Failure as failure:
            self.run.note(failure.finding)
            return False
        return True

    def _roll_back(
        self, earlier: Mapping[files.State, int], unhealthy: Mapping[str, ComponentState], writer: Writer
    ) -> Failure:
        """Restore the files and their modification times, or components that were not restarted would seem outdated."""
        name, state = next(iter(unhealthy.items()))
        self.run.say("restart", f"{name} did not become healthy. Restoring the previous files")
        for old, changed in reversed(list(earlier.items())):
            files.apply(old)
            with suppress(OSError):
                os.utime(old.path, ns=(changed, changed))
        self.changes.files = [
            path for path in self.changes.files if path not in {str(e.path) for e in earlier}
        ]
        self.changes.renewed = []
        held = self._files()
        # The others work with the new certificates, which are valid too.
        failed = [each for each in held.components if each.name in unhealthy]
        for component in failed:
            restarts.stop(component, self.run)
        still = restarts.await_health(failed, held, self.run, partial(self.restart_kubelet, writer))
        outcome = "It does not work with those either" if still else "It works again with them"
        return Failure(
            error(
                Cause.COMPONENT_DOWN,
                f"{name} failed with its new certificates, so the previous files were restored. {outcome}.",
                state.problem,
                fix=log_advice(name),
            )
        )

    def _publish(self) -> None:
        published = self._plane.published
        publishes_ca, records = self.plan.action(Step.PUBLISH_CA), self.plan.action(Step.RECORD_NAMES)
        if not (published and (publishes_ca or records)):
            return
        held, now, run = self._files(), self.run.clock.now(), self.run.at_least(_PUBLISHING_SECONDS)
        with Api(published.server, clients.administrator(held, now, may_sign=True), run) as api:
            self.changes.changed = True
            if publishes_ca:
                control_plane.publish_renewed_ca(api, held.ca, now)
            if records:
                control_plane.record_api_names(api, self.desired.spec(CONTROL_PLANE).extra_names)
