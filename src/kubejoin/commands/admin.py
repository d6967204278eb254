"""The administrator's commands that depend on the control plane's distribution."""

from kubejoin.cluster import bindings, prepare, token_create
from kubejoin.findings import Report
from kubejoin.options import BindingOptions, PrepareOptions, TokenOptions
from kubejoin.run import Listener
from kubejoin.systems.control_planes import recognise


def prepare_cluster(options: PrepareOptions, *, progress: Listener | None = None) -> Report:
    """Give a cluster its cluster-info and the RBAC for joining. On a prepared cluster it changes nothing."""
    return prepare.prepare_cluster(options, recognise, progress)


def create_token(options: TokenOptions, *, progress: Listener | None = None) -> Report:
    """Create a token; with `node`, one that admits that node alone. `result` holds its secret."""
    return token_create.create_token(options, recognise, progress)


def set_binding(options: BindingOptions, *, progress: Listener | None = None) -> Report:
    """Replace a node's addresses and DNS names. A node without a binding gets one that has no token."""
    return bindings.set_binding(options, recognise, progress)
