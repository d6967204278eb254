"""The administrator's commands that depend on the control plane's distribution."""

from kubejoin.admin_options import BindingOptions, ImportOptions, PrepareOptions, TokenOptions
from kubejoin.cluster import binding_import, bindings, prepare, token_create
from kubejoin.findings import Report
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


def import_bindings(options: ImportOptions, *, progress: Listener | None = None) -> Report:
    """Bind existing Nodes to the names and addresses that they report. Each that is skipped is an error."""
    return binding_import.import_bindings(options, recognise, progress)
