"""Gets a machine or an agent into a Kubernetes cluster, and names the cause when that cannot work.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubejoin.admin_options import AdminOptions as AdminOptions
    from kubejoin.admin_options import ApproverOptions as ApproverOptions
    from kubejoin.admin_options import BindingOptions as BindingOptions
    from kubejoin.admin_options import DeleteOptions as DeleteOptions
    from kubejoin.admin_options import ImportOptions as ImportOptions
    from kubejoin.admin_options import ManifestOptions as ManifestOptions
    from kubejoin.admin_options import PolicyOptions as PolicyOptions
    from kubejoin.admin_options import PrepareOptions as PrepareOptions
    from kubejoin.admin_options import RemoveNodeOptions as RemoveNodeOptions
    from kubejoin.admin_options import TokenOptions as TokenOptions
    from kubejoin.approver.commands import check_csr as check_csr
    from kubejoin.approver.commands import run_approver as run_approver
    from kubejoin.approver.manifests import approver_manifests as approver_manifests
    from kubejoin.cluster.bindings import delete_bindings as delete_bindings
    from kubejoin.cluster.bindings import list_bindings as list_bindings
    from kubejoin.cluster.tokens import delete_tokens as delete_tokens
    from kubejoin.cluster.tokens import list_tokens as list_tokens
    from kubejoin.commands.admin import create_token as create_token
    from kubejoin.commands.admin import import_bindings as import_bindings
    from kubejoin.commands.admin import prepare_cluster as prepare_cluster
    from kubejoin.commands.admin import set_binding as set_binding
    from kubejoin.commands.ca import ca_pins as ca_pins
    from kubejoin.commands.ca import fetch_ca as fetch_ca
    from kubejoin.commands.remove_node import remove_node as remove_node
    from kubejoin.dispatch import join as join
    from kubejoin.dispatch import leave as leave
    from kubejoin.dispatch import renew as renew
    from kubejoin.dispatch import repair as repair
    from kubejoin.dispatch import status as status
    from kubejoin.doctor.cluster import diagnose_cluster as diagnose_cluster
    from kubejoin.doctor.explain import explain as explain
    from kubejoin.doctor.join import diagnose_join as diagnose_join
    from kubejoin.doctor.log import diagnose_log as diagnose_log
    from kubejoin.doctor.machine import diagnose_machine as diagnose_machine
    from kubejoin.doctor.node import diagnose_node as diagnose_node
    from kubejoin.findings import Finding as Finding
    from kubejoin.findings import Report as Report
    from kubejoin.options import CaOptions as CaOptions
    from kubejoin.options import JoinOptions as JoinOptions
    from kubejoin.options import LeaveOptions as LeaveOptions
    from kubejoin.options import NodeOptions as NodeOptions
    from kubejoin.options import RegisterOptions as RegisterOptions
    from kubejoin.options import RenewOptions as RenewOptions
    from kubejoin.options import RepairOptions as RepairOptions
    from kubejoin.options import StatusOptions as StatusOptions
    from kubejoin.run import Progress as Progress
    from kubejoin.systems.karmada.register import register as register
else:
    # Each is imported when it is first used, so that `kubejoin --help` does not wait for cryptography.
    _NAMES = {
        "approver.commands": ["check_csr", "run_approver"],
        "approver.manifests": ["approver_manifests"],
        "cluster.bindings": ["delete_bindings", "list_bindings"],
        "cluster.tokens": ["delete_tokens", "list_tokens"],
        "dispatch": ["join", "leave", "renew", "repair", "status"],
        "doctor.cluster": ["diagnose_cluster"],
        "doctor.explain": ["explain"],
        "doctor.join": ["diagnose_join"],
        "doctor.log": ["diagnose_log"],
        "doctor.machine": ["diagnose_machine"],
        "doctor.node": ["diagnose_node"],
        "findings": ["Finding", "Report"],
        "systems.karmada.register": ["register"],
        "commands.admin": ["create_token", "import_bindings", "prepare_cluster", "set_binding"],
        "commands.ca": ["ca_pins", "fetch_ca"],
        "commands.remove_node": ["remove_node"],
        "admin_options": [
            "AdminOptions",
            "ApproverOptions",
            "BindingOptions",
            "DeleteOptions",
            "ImportOptions",
            "ManifestOptions",
            "PolicyOptions",
            "PrepareOptions",
            "RemoveNodeOptions",
            "TokenOptions",
        ],
        "options": [
            "CaOptions",
            "JoinOptions",
            "LeaveOptions",
            "NodeOptions",
            "RegisterOptions",
            "RenewOptions",
            "RepairOptions",
            "StatusOptions",
        ],
        "run": ["Progress"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'kubejoin' has no attribute {name!r}")
        return getattr(import_module(f"kubejoin.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
