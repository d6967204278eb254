"""What is observed of a node's recovery."""

from pathlib import Path

from kubejoin.cluster.binding import Binding
from kubejoin.frozen import frozen
from kubejoin.lifecycle.recovery.keys import RecoveryKeys
from kubejoin.pki.token import BootstrapToken


@frozen
class Offer:
    """What a cluster with recovery switched on shows a node. `binding` is None if none can be read."""

    token: BootstrapToken
    binding: Binding | None
    awaits_a_machine: bool = False


@frozen
class Recovery:
    """`keys` are what the file at `path` holds, unless `damage` says why it cannot be used."""

    path: Path
    keys: RecoveryKeys | None = None
    damage: str = ""
    offer: Offer | None = None
