"""Decides what kind of machine this is. Pure."""

from enum import StrEnum

from kubejoin.frozen import frozen


class Kind(StrEnum):
    NODE = "node"
    HALF_JOINED = "half-joined"
    CONTROL_PLANE = "control-plane"
    WORKSTATION = "workstation"
    NONE = "none"


@frozen
class Traces:
    """What the machine shows. Each field is a clause that says what was seen, or empty if that was not."""

    credential: str = ""
    """The agent has a credential, or had one that is now unusable."""
    unfinished: str = ""
    """kubejoin's record says that its join stopped while it was writing files."""
    bootstrap: str = ""
    """The agent holds what it needs to ask for a certificate."""
    control_plane: str = ""
    begun: tuple[str, ...] = ()
    """Signs that a join was started, whether or not it finished."""
    kubeconfig: str = ""
    boot_failure: str = ""


def kind_of(traces: Traces) -> tuple[Kind, tuple[str, ...]]:
    """The kind, and the reasons for it.

    A host that fails to join a control plane already has a control plane's files, so those are not enough.
    A failed boot script counts last, since it may have had nothing to do with Kubernetes.
    """
    if traces.unfinished:
        return Kind.HALF_JOINED, (traces.unfinished,)
    if traces.control_plane and (traces.credential or not traces.bootstrap):
        return Kind.CONTROL_PLANE, _non_empty(traces.control_plane, traces.credential)
    if traces.credential:
        return Kind.NODE, (traces.credential,)
    if traces.bootstrap or traces.begun:
        lack = "the agent has no client certificate"
        return Kind.HALF_JOINED, _non_empty(traces.bootstrap, *traces.begun, traces.boot_failure, lack)
    if traces.kubeconfig:
        return Kind.WORKSTATION, (traces.kubeconfig, "no agent is set up")
    if traces.boot_failure:
        return Kind.HALF_JOINED, (traces.boot_failure, "no agent is set up")
    return Kind.NONE, ("it has no node credentials, no agent that is trying to join, and no kubeconfig",)


def _non_empty(*clauses: str) -> tuple[str, ...]:
    return tuple(filter(None, clauses))
