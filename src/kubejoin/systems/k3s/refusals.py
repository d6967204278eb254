"""What the commands that change a node say on a k3s or RKE2 node: the distribution's own way. Pure."""

from kubejoin.findings import Cause, Finding, command, error
from kubejoin.systems.k3s.installation import Installation


def _refusal(installation: Installation, cause: Cause, verb: str, fix: str) -> Finding:
    title = installation.distribution.title
    return error(
        cause,
        f"kubejoin only diagnoses {title} nodes, so it cannot {verb} this {installation.role}. Nothing was changed.",
        f"{title} gets the node's certificates itself, and writes them each time that it starts",
        fix=fix,
    )


def _uninstall(installation: Installation) -> str:
    """k3s's installer names the script after the service. RKE2 has one for both roles."""
    own = installation.distribution
    return f"{installation.unit.name if own.has_one_port else own.name}-uninstall.sh"


def no_join(installation: Installation, *, as_server: bool, is_elsewhere: bool) -> Finding:
    """`is_elsewhere` is for a join of another kind of cluster, on a machine that is such a node already."""
    own, unit = installation.distribution, installation.unit
    if is_elsewhere and installation.environment is None:
        fix = (
            f"{installation.path('agent')} holds a {own.title} node's credentials, and no service was found for "
            f"them. If {own.title} no longer runs here, add --force. Otherwise run: {unit.restart}"
        )
        return _refusal(installation, Cause.LAYOUT_UNSUPPORTED, "join", fix)
    if is_elsewhere:
        fix = (
            f"This machine is already a {own.title} {installation.role}. To join it again, run `{unit.restart}`. "
            f"To move it to another kind of cluster, drain it, and first run: {_uninstall(installation)}"
        )
        return _refusal(installation, Cause.LAYOUT_UNSUPPORTED, "join", fix)
    role = "server" if as_server or installation.is_server else "agent"
    if role == installation.role and installation.is_installed:
        start = f"run: {unit.restart}"
    else:
        name = own.server_unit if role == "server" else own.agent_unit
        start = f"install {own.title} as {'a server' if role == 'server' else 'an agent'}, and run: "
        start += command("systemctl", "enable", "--now", name)
    return error(
        Cause.LAYOUT_UNSUPPORTED,
        f"kubejoin only diagnoses {own.title} nodes, and cannot join them. Nothing was changed or sent.",
        "`kubejoin doctor join` checks the same server and token without changing anything",
        fix=f"Set `server` and `token` in {own.config_file}. Then {start}",
    )


def no_upkeep(installation: Installation, verb: str, *, control_plane: bool) -> Finding:
    """For `renew` and `repair`."""
    own, unit = installation.distribution, installation.unit
    if not installation.is_server:
        fix = f"To get new certificates, run: {unit.restart}"
        return _refusal(installation, Cause.LAYOUT_UNSUPPORTED, verb, fix)
    cause = Cause.CONTROL_PLANE_HOST if control_plane else Cause.LAYOUT_UNSUPPORTED
    fix = f"{own.rotation(unit.name)} To renew only those that expire within 90 days, run: {unit.restart}"
    return _refusal(installation, cause, verb, fix)


def no_leave(installation: Installation, *, control_plane: bool) -> Finding:
    cause = Cause.CONTROL_PLANE_HOST if control_plane and installation.is_server else Cause.NODE_NOT_JOINED
    fix = f"Drain the node and delete its Node. Then run: {_uninstall(installation)}"
    return _refusal(installation, cause, "remove", fix)
