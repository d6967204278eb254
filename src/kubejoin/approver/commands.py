"""Runs the approver, or asks it about one request."""

import os
import threading
from collections import Counter
from contextlib import ExitStack
from typing import TypedDict

from kubejoin.admin_options import ApproverOptions, PolicyOptions
from kubejoin.approver import settings
from kubejoin.approver.controller import Controller
from kubejoin.approver.decisions import consider
from kubejoin.approver.lease import Election
from kubejoin.approver.refusals import refusal
from kubejoin.approver.view import View
from kubejoin.findings import (
    Cause,
    Failure,
    Json,
    Report,
    bad_input,
    error,
)
from kubejoin.kube.admin import connect_admin
from kubejoin.kube.api import Api
from kubejoin.kube.csr import Csr, Csrs
from kubejoin.kube.inputs import read_endpoint
from kubejoin.run import DEFAULT_TIMEOUT, Listener, Run, start_run

_MOST_FINDINGS = 20


class ApproverResult(TypedDict, total=False):
    """The result of `approver run`: how many CSRs had each outcome."""

    approved: int
    denied: int
    waiting: int


class CsrCheckResult(TypedDict, total=False):
    """The result of `approver check`."""

    csr: str
    requester: str
    decided: bool
    outcome: str
    rules: list[Json]


def run_approver(
    options: ApproverOptions, *, progress: Listener | None = None, stop: threading.Event | None = None
) -> Report:
    """Decide on kubelets' CSRs until `stop` is set, or with `once` until each pending one has been judged."""
    run = start_run(options, progress, default=DEFAULT_TIMEOUT if options.once else None)
    result: ApproverResult = {}
    return run.report(lambda: _serve(options, run, stop or threading.Event(), result), result)


def _serve(options: ApproverOptions, run: Run, stop: threading.Event, result: ApproverResult) -> None:
    policy, extra = settings.read_policy(options, os.environ), settings.read_reserved(options)
    if options.lease_duration < 1:
        raise bad_input("--lease-duration is under a second.", fix="Give 1s or more.")
    nearer = [read_endpoint(server, "--api-server") for server in options.api_servers]
    health = settings.bind_address(
        options.health_probe_bind_address, "--health-probe-bind-address", 8081, os.environ
    )
    metrics = settings.bind_address(options.metrics_bind_address, "--metrics-bind-address", 8080, os.environ)
    with ExitStack() as stack:
        api = stack.enter_context(connect_admin(options, run, nearer=nearer))
        controller = Controller(api, policy, extra, dry_run=options.dry_run)
        if not options.once:
            _monitor(stack, controller, health, metrics)
        if settings.wants_election(options, os.environ):
            controller.election = Election(api, options.lease_duration)
        controller.load()
        run.say("start", f"Approving by policy at {api.server.endpoint}" + " (dry run)" * options.dry_run)
        stack.callback(stop.set)
        if run.left() < threading.TIMEOUT_MAX:
            timer = threading.Timer(run.left(), stop.set)
            timer.start()
            stack.callback(timer.cancel)
        (controller.run_once if options.once else controller.run_until)(stop)
        result.update(_counts(controller))
        if not stop.is_set() and not controller.alive:
            raise Failure(
                error(Cause.INTERNAL_ERROR, "A thread of the approver died.", fix="Start it again.")
            )
        if options.once:
            _report_leftovers(controller, run)


def _monitor(
    stack: ExitStack, controller: Controller, health: tuple[str, int] | None, metrics: tuple[str, int] | None
) -> None:
    if not (health or metrics):
        return
    try:
        from kubejoin.approver import monitoring, page_server
    except ImportError:
        fix = "In kubejoin's checkout, run: pip install '.[approver]'"
        raise bad_input(
            "Probes and metrics need prometheus_client, which is not installed.", fix=fix
        ) from None
    pages: dict[tuple[str, int], dict[str, page_server.Page]] = {}
    for address, make in ((health, monitoring.probes), (metrics, monitoring.metrics)):
        if address:
            pages.setdefault(address, {}).update(make(controller))
    for address, served in pages.items():
        stack.enter_context(page_server.serving(address, served))


def _counts(controller: Controller) -> ApproverResult:
    counts: Counter[str] = Counter()
    for (outcome, _), count in dict(controller.decisions).items():
        counts[outcome] += count
    waiting = sum(entry.outcome == "wait" for entry in controller.queue.waiting())
    return {"approved": counts["approve"], "denied": counts["deny"], "waiting": waiting}


def _report_leftovers(controller: Controller, run: Run) -> None:
    waiting = [entry for entry in controller.queue.waiting() if entry.outcome == "wait"]
    run.note(
        *(refusal(entry.csr, entry.rules, entry.message, "warning") for entry in waiting[:_MOST_FINDINGS])
    )
    if failures := [entry.failure for entry in controller.queue.waiting() if entry.failure]:
        raise Failure(failures[0].finding)
    if not controller.is_done:
        summary = "The approver was stopped, or timed out, before it had judged every CSR."
        raise Failure(error(Cause.INTERRUPTED, summary, fix="Run it again, with a longer --timeout."))


def check_csr(name: str, options: PolicyOptions, *, progress: Listener | None = None) -> Report:
    """What each rule says of one CSR. It changes nothing, and fails if the policy would not approve."""
    run = start_run(options, progress)
    result: CsrCheckResult = {}

    def check() -> None:
        policy, extra = settings.read_policy(options, os.environ), settings.read_reserved(options)
        with connect_admin(options, run) as api:
            csr = _fetch(api, name)
            view = View(api, extra, lambda rules: None)
            view.load()
            verdict, _ = consider(csr, policy, view, live=True)
        rules = [
            {"rule": r.rule, "passed": not r.objections, "objections": [*r.objections]}
            for r in verdict.rulings
        ]
        result["csr"] = csr.name
        result["requester"] = csr.requester
        result["decided"] = not csr.undecided
        result["outcome"] = verdict.outcome
        result["rules"] = rules
        if verdict.outcome != "approve":
            run.note(refusal(csr, verdict.failed_rules, verdict.message, "error"))

    return run.report(check, result)


def _fetch(api: Api, name: str) -> Csr:
    csrs = Csrs(api)
    api.expect(csrs.list(limit=1))
    return Csr(api.expect(csrs.get(name.rpartition("/")[2])))
