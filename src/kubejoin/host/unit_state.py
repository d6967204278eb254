"""What every service manager says about a unit."""

from kubejoin.frozen import frozen


@frozen
class UnitState:
    """`failed` is for a unit that died, whether or not it is about to be restarted."""

    exists: bool
    running: bool
    failed: bool
    exit_status: int | None
    restarts: int
    uptime: float | None = None
    """The seconds since its current process started, where the manager tells."""
