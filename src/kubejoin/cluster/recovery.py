"""The token with which an expired node files its request, and what is said of a node's recovery key.

All nodes share the token, and may read it. It admits nobody: only the proof of a recovery key does.
"""

from datetime import datetime

from kubejoin.cluster.binding import Binding
from kubejoin.cluster.token_secret import StoredToken
from kubejoin.findings import Cause, Finding, command, warning
from kubejoin.kube.admission import RECOVERY_GROUP
from kubejoin.pki.certificate import stamp

TOKEN_ID = "kjrcvr"
"""It is fixed, because a node may read just the one Secret that a Role names."""


def is_recovery_token(stored: StoredToken, now: datetime) -> bool:
    """Whether a token is in the recovery group and no other, and lasts."""
    return tuple(stored.groups) == (RECOVERY_GROUP,) and stored.expires is None and stored.live(now)


def new_binding(binding: Binding) -> str:
    """What makes a binding forget its recovery key, so that the node can register another."""
    both = " && ".join(command("kubejoin", "binding", verb, binding.node) for verb in ("delete", "import"))
    return f"`{both}`" + (", which also takes the node out of its pool" if binding.place else "")


def copy_warning(binding: Binding, now: datetime) -> Finding | None:
    """For a week after a second copy of the node's disk has asked the approver for something."""
    if not (binding.recovery and binding.recovery.copy_seen and binding.recovery.was_copied(now)):
        return None
    remove = command("kubejoin", "cluster", "remove-node", binding.node)
    return warning(
        Cause.RECOVERY_KEY_COPIED,
        f"There is a second copy of the disk of {binding.node}: it tried to use a recovery key, and was refused.",
        f"that was at {stamp(binding.recovery.copy_seen)}",
        "either machine may be the real one, since the copy that uses the key first keeps it",
        fix=f"Find out which machine is that Node now. If it is not yours, run `{remove}`. Otherwise wipe the "
        f"copy; this warning ends after a week, or with {new_binding(binding)}.",
    )
