"""The commands of k3s and RKE2, for the findings that other code builds."""

from dataclasses import replace

from kubejoin.findings import Cause, Finding
from kubejoin.findings.advice import ControlPlaneAdvice, SystemAdvice
from kubejoin.findings.platforms import THIS_PLATFORM
from kubejoin.kube.endpoint import Endpoint
from kubejoin.systems.k3s.distribution import API_PORT, Distribution
from kubejoin.systems.k3s.installation import Installation


def advice_for(distribution: Distribution) -> SystemAdvice:
    name, unit = distribution.name, distribution.server_unit
    control_plane = ControlPlaneAdvice(
        new_token=f"`{name} token create`",
        ca_file=f"a server's {distribution.data_dir}/server/tls/server-ca.crt",
        usual_ports=tuple(dict.fromkeys((distribution.supervisor_port, API_PORT))),
        renew_certificate=f"On each server, restart the {unit} service, which renews certificates that expire soon",
        renew_ca="On a server, generate renewed CA certificates in a separate directory, load them with "
        f"`{name} certificate rotate-ca --path DIRECTORY`, and restart every node",
        add_name=f"add {{name}} to `tls-san` in each server's {distribution.config_file}, and restart {unit}",
    )
    return SystemAdvice(THIS_PLATFORM, control_plane=control_plane)


def server_log(distribution: Distribution) -> str:
    return f"`journalctl -u {distribution.server_unit}`"


def copy_token(installation: Installation) -> str:
    return f"Copy the whole of {installation.distribution.token_file} from a server of the cluster"


def with_own_fix(finding: Finding, installation: Installation, endpoint: Endpoint) -> Finding:
    """A fault on the way to a server, with this distribution's fix in place of a plain cluster's."""
    own, unit = installation.distribution, installation.unit.name
    ports = " and ".join(map(str, dict.fromkeys((endpoint.port, own.supervisor_port, API_PORT))))
    fixes = {
        Cause.API_SERVER_DOWN: f"Check that {endpoint} is a server's address, that the {own.server_unit} service "
        f"runs there, and what {server_log(own)} says. Agents join on port {own.supervisor_port}.",
        Cause.ENDPOINT_WRONG: f"Give a server's address and port {own.supervisor_port} in place of {endpoint}.",
        Cause.PROXY_MISCONFIGURED: f"If the servers are reached directly, add {endpoint.host} to NO_PROXY in the "
        f"environment of the {unit} service. Otherwise correct HTTPS_PROXY there, or let the proxy connect to "
        f"{endpoint}.",
        Cause.CA_EXPIRED: f"{advice_for(own).control_plane.renew_ca}.",
    }
    if finding.cause is Cause.API_PORT_BLOCKED and not own.has_one_port:
        return replace(finding, fix=f"{finding.fix} {own.title} needs TCP {ports} on each server.")
    return replace(finding, fix=fixes.get(finding.cause, finding.fix))
