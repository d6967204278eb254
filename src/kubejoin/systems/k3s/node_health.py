"""Has the lifecycle judge a k3s or RKE2 node's Node and Lease, so that every kind of node is judged alike. Pure."""

from dataclasses import replace

from kubejoin.findings import Finding
from kubejoin.host.machine import Machine
from kubejoin.kube.server import Credential
from kubejoin.lifecycle import model
from kubejoin.lifecycle.advice import Advice
from kubejoin.lifecycle.agent_faults import agent_faults
from kubejoin.lifecycle.installed import Installed
from kubejoin.lifecycle.membership import Membership
from kubejoin.systems.k3s.observe import ApiVisit, Observed


def node_findings(observed: Observed, answer: ApiVisit, name: str) -> list[Finding]:
    """Whether the Node is registered, has a recent heartbeat, is Ready and is free of DiskPressure.

    The machine's identity, its addresses and the kubelet's port are not observed here, so they are not judged.
    """
    installation, unit = observed.installation, observed.installation.unit
    as_any_node = model.Observed(
        installation.distribution.name,
        model.Host(live=False, default_name=name, machine=Machine("", "")),
        Installed(observed.files.kubeconfig),
        Advice(unit.name, unit.restart, unit.diagnose_log),
        cluster=model.ClusterView(
            registered=answer.node is not None,
            node=replace(answer.node, machine_id="") if answer.node else None,
            lease_renewed=answer.lease.renewed if answer.lease else None,
            lease_seconds=answer.lease.lasts.total_seconds()
            if answer.lease
            else model.ClusterView.lease_seconds,
        ),
        process=model.Process("unknown"),
    )
    # Under --root the node has another clock than this machine, so the Lease is dated by the server's.
    found = agent_faults(as_any_node, Membership(name, Credential()), answer.server_time or observed.now)
    return [fault.finding for fault in found if fault.check is model.Check.AGENT]
