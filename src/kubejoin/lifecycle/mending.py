"""Puts new credentials into a node that has joined, and restarts its agent when that is owed."""

from dataclasses import replace
from pathlib import Path

from kubejoin.enroll.serving import LABEL
from kubejoin.findings import Cause, info
from kubejoin.host.files import Absent, State
from kubejoin.kube.api import Api
from kubejoin.lifecycle.describe import describe
from kubejoin.lifecycle.ledger import Ledger, outstanding
from kubejoin.lifecycle.profile import Credentials, Profile
from kubejoin.lifecycle.record import Phase, Record
from kubejoin.lifecycle.start import start_and_confirm
from kubejoin.pki.pin import pins_of
from kubejoin.run import Run


class Mender:
    """The record stays in phase `mending` from the first change until the agent has the new files.

    So a run that is killed in between leaves the restart for the next one, which finds nothing else to do.
    """

    def __init__(self, profile: Profile, ledger: Ledger, record: Record | None, name: str, run: Run) -> None:
        self._profile = profile
        self._ledger = ledger
        self._record = record or Record("repair", "joined", profile.name, name, "", ())
        self._settled: Phase = "joined" if self._record.phase == "mending" else self._record.phase
        self._run = run
        self._served = profile.installed().serving
        self.spared: set[Path] = set()  # Files that stay as they are, whatever the profile would put there.
        run.result.update(changed=False, files=[], started=False)

    @property
    def owes_restart(self) -> bool:
        return self._record.phase == "mending"

    def steps(self, credentials: Credentials) -> list[State]:
        is_new = credentials.serving and credentials.serving != self._profile.installed().serving
        steps = [*self._profile.store(credentials), *(self._profile.enable_serving() if is_new else [])]
        return outstanding([step for step in steps if step.path not in self.spared])

    def install(self, credentials: Credentials, *, approve: bool) -> None:
        serving = credentials.serving
        record = replace(
            self._record,
            server=credentials.server.endpoint.url,
            ca_pins=pins_of(credentials.server.ca),
            serving_names=tuple(serving.leaf.names.texts()) if serving else self._record.serving_names,
            approve=self._record.approve or approve,
        )
        if steps := self.steps(credentials):
            self.add(steps, replace(record, phase="mending"))
        self._run.result.update(describe(credentials))

    def add(self, steps: list[State], record: Record | None = None) -> None:
        """Change files through the ledger. Without `record`, they are ones that need no restart."""
        self._record = self._ledger.install(record or self._record, steps)
        written = [str(step.path) for step in steps if not isinstance(step, Absent)]
        self._run.result.update(
            changed=True, files=list(dict.fromkeys([*self._run.result["files"], *written]))
        )
        self._run.say("write", f"Wrote {', '.join(dict.fromkeys(written))}")

    def finish(
        self, api: Api, *, start: bool = True, confirm: bool = True, only_if_running: bool = False
    ) -> None:
        if not self.owes_restart:
            return
        profile, run = self._profile, self._run
        services = profile.services(run) if start else None
        if services is None and profile.root.is_host:
            summary = f"{profile.unit} uses its new files once it is restarted."
            run.note(info(Cause.AGENT_NOT_STARTED, summary, fix=f"Restart {profile.unit}."))
        elif services and (not only_if_running or services.state(profile.unit).running):
            run.result.update(changed=True, started=True)
            if confirm:
                node = start_and_confirm(profile, services, api, self._record.node_name)
                run.say("confirm", f"Node {node.name} is back, with {node.addresses}")
            else:
                profile.restart(services)
        self._record = replace(self._record, phase=self._settled)
        self._ledger.save(self._record)

    def drop_pending(self) -> None:
        """At a run's end. Another command's serving request still waits, unless this run made it needless."""
        pending, serving = self._ledger.pending, self._profile.installed().serving
        if serving != self._served or (serving and pending.holds_key(serving.key)):
            pending.discard()
        else:
            pending.discard_all_but(LABEL)
