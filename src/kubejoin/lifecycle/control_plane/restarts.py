"""Restarts a control plane's static pods, and watches them come back.

A component is restarted by ending its process, after which the kubelet starts it again. That works with every
container runtime, and no manifest is ever out of its place.
"""

from collections.abc import Callable, Mapping, Sequence

from kubejoin.findings import Failure
from kubejoin.host import processes
from kubejoin.kube.dial import check_port
from kubejoin.lifecycle.control_plane import clients
from kubejoin.lifecycle.control_plane.model import Component, ComponentState, ControlPlane, ControlPlaneFiles
from kubejoin.lifecycle.control_plane.observe import members_of, process_of, states_of
from kubejoin.lifecycle.control_plane.process_faults import outdated, waits_for_peers
from kubejoin.run import Run

_GRACE_SECONDS = 30.0  # A pod's default.
_DRAIN_SECONDS = 3.0  # After its port has closed. An API server would wait a minute for its watches.
_LEAST_SECONDS, _MOST_SECONDS = 30.0, 120.0
_STEADY_SECONDS = 2.0
_RELOAD_SECONDS = 5.0
_ABSENT_SECONDS = 4.0
_PEERS_SECONDS = 12.0
_MOST_KUBELET_RESTARTS = 2


def stop(component: Component, run: Run) -> None:
    """End a component's process, if it has one."""
    if (process := process_of(component)) is None:
        return
    waiting = run.for_its_own(_GRACE_SECONDS)
    is_open = component.endpoint is not None
    processes.end(process, gently=True)
    while processes.is_running(process) and waiting.left():
        if is_open and component.endpoint:
            try:
                check_port(component.endpoint, waiting)
            except Failure:
                is_open, waiting = False, waiting.within(_DRAIN_SECONDS)
        waiting.sleep(0.1 if component.endpoint is None or not is_open else 0.5)
    processes.end(process, gently=False)
    dying = run.for_its_own(_DRAIN_SECONDS)
    while processes.is_running(process) and dying.left():
        dying.sleep(0.05)


def await_health(
    components: Sequence[Component], files: ControlPlaneFiles, run: Run, restart_kubelet: Callable[[], object]
) -> Mapping[str, ComponentState]:
    """Wait until each has stayed healthy in one process. Returns the states of those that have not, by name.

    The kubelet backs off for up to five minutes before it restarts a container that exited recently. Restarting
    the kubelet resets that back-off, and leaves other pods running.
    """
    run.say("wait", f"Waiting for {', '.join(each.name for each in components)} to be healthy")
    waiting, clock = run.at_least(_LEAST_SECONDS).within(_MOST_SECONDS), run.clock
    credential = clients.administrator(files, clock.now(), may_sign=True)
    began = steady = present = clock.monotonic()
    before: dict[str, int | None] = {}
    kubelet_restarts = 0
    while True:
        states = states_of(components, files, credential, waiting)
        unhealthy = {name: state for name, state in states.items() if state.problem}
        pids, now = {name: state.pid for name, state in states.items()}, clock.monotonic()
        steady = now if unhealthy or pids != before else steady
        present = now if all(pids.values()) else present
        before = pids
        is_stale = any(outdated(each, states[each.name], files, clock.now()) for each in components)
        if now - steady >= (_RELOAD_SECONDS if is_stale else _STEADY_SECONDS) or not waiting.left():
            return unhealthy
        if unhealthy and now - began > _PEERS_SECONDS and _lacks_peers(files, waiting):
            return unhealthy
        if (
            now - present > _ABSENT_SECONDS * (1 + 4 * kubelet_restarts)
            and kubelet_restarts < _MOST_KUBELET_RESTARTS
        ):
            restart_kubelet()
            present, kubelet_restarts = clock.monotonic(), kubelet_restarts + 1
        waiting.sleep(0.4)


def _lacks_peers(files: ControlPlaneFiles, run: Run) -> bool:
    return waits_for_peers(ControlPlane(files, members=members_of(files, run)))
