"""The fix for a serving CSR that the approver leaves pending because it has an API server's name or address. Pure."""

from dataclasses import replace

from kubejoin.cluster.binding import Binding
from kubejoin.cluster.import_plan import Candidate, own_identity, set_command, with_advertised
from kubejoin.enroll.csr_enrollment import approve_command
from kubejoin.pki.names import SubjectAltNames
from kubejoin.pki.reserved import Reserved


def fix_for_held(
    csr_name: str,
    node: Candidate,
    asked: SubjectAltNames,
    binding: Binding | None,
    reserved: Reserved,
    closing: str,
) -> str:
    """Every step that the CSR needs, or nothing if an API server's identity is not why it is pending.

    `closing` is how to stop tokens from becoming any node, where they can.
    """
    if not reserved.objections(asked):
        return ""
    asking = replace(node, reported=asked)
    claim = with_advertised(asking, reserved)
    own = reserved.own_to(node.name, binding.listed) if binding else SubjectAltNames()
    overrule = (
        f"If the names do belong to this machine, approve the CSR manually: {approve_command(csr_name)}"
    )
    if binding and not (asked - binding.names or reserved.objections(asked, allowing=own)):
        return closing or f"Take its names out of the approver's --reserve. {overrule}"
    if not reserved.objections(asked, allowing=own_identity(asking, reserved)):
        bind = set_command(node.name, claim)
        if not closing:
            return f"If those names belong to this control-plane host, run: {bind}"
        return f"If those names belong to this control-plane host, run `{bind}`. {closing}"
    steps = [
        "The approver does not approve a shared endpoint or another machine's name. With IP as this machine's "
        f"address, run `{set_command(node.name, SubjectAltNames())}`, and then on the node "
        "`kubejoin repair --node-ip IP`.",
        "On a control-plane host, IP is the address that its API server advertises." * node.is_control_plane,
        "First turn off automatic approval, as the finding plain-tokens-approved says."
        * bool(closing and node.is_control_plane),
        overrule,
    ]
    return " ".join(filter(None, steps))
