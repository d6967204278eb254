"""Tries the addresses that a supervisor advertises, for `doctor join`. It makes only a TLS handshake."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kubejoin.background import Background
from kubejoin.doctor import connection_probes
from kubejoin.doctor.checklist import Checklist
from kubejoin.findings import Cause, Failure, Finding, error
from kubejoin.kube.endpoint import Endpoint
from kubejoin.run import Run
from kubejoin.systems.k3s import replies
from kubejoin.systems.k3s.advice import with_own_fix
from kubejoin.systems.k3s.distribution import API_PORT
from kubejoin.systems.k3s.installation import Installation
from kubejoin.systems.k3s.supervisor import RoutedServer, Routes, SafePath, Supervisor, verify
from kubejoin.systems.k3s.token import JoinToken


def check_addresses(
    supervisor: Supervisor,
    token: JoinToken,
    server: RoutedServer,
    routes: Routes,
    installation: Installation,
    checks: Checklist,
    run: Run,
) -> None:
    """After its first requests, an agent connects to each address that the servers advertise."""
    own, ca, listed = installation.distribution, server.ca or (), tuple[Endpoint, ...]()
    with suppress(Failure):
        listed = replies.advertised(supervisor.get(SafePath.API_SERVERS, token))
    run = run.within(run.allow(math.inf))

    def fault_at(endpoint: Endpoint) -> Finding | None:
        return connection_probes.fault_of(lambda: verify(routes.to(endpoint), ca, run))

    if not listed:
        checks.skipped("discovery", "the server lists no API servers, so their addresses were not tried")
        if not own.has_one_port and (fault := fault_at(api := replace(server.endpoint, port=API_PORT))):
            checks.found("discovery", with_own_fix(fault, installation, api))
        return
    ports = {each: [each.port, *[server.endpoint.port] * (not own.has_one_port)] for each in listed}
    tries = {
        each: [Background(partial(fault_at, replace(each, port=port))) for port in dict.fromkeys(ports[each])]
        for each in listed
    }
    faults = {each: [*filter(None, (attempt.result() for attempt in tries[each]))] for each in listed}
    for each in (each for each in listed if faults[each]):
        finding = error(
            Cause.ADVERTISED_ADDRESS_UNREACHABLE,
            f"The cluster advertises the server {each}, which does not work from this machine.",
            *(fault.summary for fault in faults[each]),
            "an agent keeps a tunnel to every server, at the address that it advertises",
            fix=f"Open TCP {' and '.join(map(str, dict.fromkeys(ports[each])))} on {each.host} to this machine. "
            "Or set that server's `advertise-address` or `node-external-ip` to an address that agents reach.",
        )
        checks.found("discovery", finding if all(faults.values()) else finding.as_warning())
    checks.passed("discovery", f"every advertised server answers: {', '.join(map(str, listed))}")
