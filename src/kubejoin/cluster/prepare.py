"""Makes any cluster joinable."""

from collections.abc import Mapping
from typing import Literal, TypedDict

from kubejoin.admin_options import PrepareOptions
from kubejoin.cluster import grants, kubeadm_approval, kubelet_config, probes, publication, recovery_setup
from kubejoin.cluster.approver_check import approver_runs, deployed_approver_fix
from kubejoin.cluster.client_cas import read_client_cas
from kubejoin.cluster.distribution import Distribution, Recogniser, connect
from kubejoin.cluster.grants import AUTO_APPROVAL, KUBEADM_APPROVAL, Change
from kubejoin.cluster.publication import Survey
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import allows_everything, openings
from kubejoin.cluster.session import eventually
from kubejoin.cluster.signer import stopped_by_a_bundle
from kubejoin.cluster.switches import Switch, given_in, read_switches
from kubejoin.findings import Cause, Failure, Json, Report, info, warning
from kubejoin.kube import cluster_info
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_endpoint
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, start_run


class PrepareResult(TypedDict, total=False):
    """The result of `cluster prepare`."""

    endpoint: str
    ca_cert_hashes: list[str]
    changes: list[Json]
    dry_run: bool
    admits: Literal["nodes", "members"]
    switches: list[str]


def prepare_cluster(options: PrepareOptions, recognise: Recogniser, progress: Listener | None) -> Report:
    """`cluster prepare`."""
    run = start_run(options, progress)
    result: PrepareResult = {}

    def everything() -> None:
        given = None if options.endpoint is None else read_endpoint(options.endpoint, "--endpoint")
        made: list[Change] = []
        with connect(options, run, recognise) as (api, distribution):
            choices = given_in(options)
            before = frozenset() if distribution.members else read_switches(api)
            switches = _settle_switches(api, distribution, choices, before)
            result["switches"] = sorted(each.value for each in switches)
            try:
                found = publication.survey(api)
                endpoint = given or found.advertised or api.server.endpoint
                ca = found.ca_for(endpoint)
                result["endpoint"], result["ca_cert_hashes"] = endpoint.url, list(pins_of(ca))
                result["admits"] = "members" if distribution.members else "nodes"
                if Switch.RECOVERY in switches:
                    recovery_setup.check(api)
                _set_serving_certs(api, options, before, switches, made)
                _publish(api, options, found, endpoint, made)
                if options.recovery is False and not distribution.members:
                    recovery_setup.switch_off(api, dry_run=options.dry_run, made=made)
                _grant(api, options, distribution, switches, made)
                if Switch.RECOVERY in switches:
                    recovery_setup.switch_on(api, dry_run=options.dry_run, made=made)
            finally:
                result["changes"] = [change.to_dict() for change in made]
                result["dry_run"] = options.dry_run
            if any(change.name == KUBEADM_APPROVAL.name for change in made):
                prepare = distribution.advice.prepare
                run.note(kubeadm_approval.was_withdrawn(before, prepare, dry_run=options.dry_run))
            _examine(api, options, found, switches)

    return run.report(everything, result)


def _settle_switches(
    api: Api, distribution: Distribution, choices: Mapping[Switch, bool], before: frozenset[Switch]
) -> frozenset[Switch]:
    """Those that are on after this run."""
    for switch in Switch:
        if choices.get(switch):
            distribution.require_nodes(switch.flag)
        elif switch in before and switch not in choices:
            api.run.say(
                "check", f"Keeping {switch.flag} from an earlier run; {switch.flag}=false turns it off"
            )
    return frozenset(each for each in Switch if choices.get(each, each in before))


def _set_serving_certs(
    api: Api, options: PrepareOptions, before: frozenset[Switch], after: frozenset[Switch], made: list[Change]
) -> None:
    """It comes before the switch is stored, so that a run that ends between the two can be repeated."""
    run, was_on, is_on = api.run, Switch.SERVING_CERTS in before, Switch.SERVING_CERTS in after
    if not (was_on or is_on):
        return  # A serverTLSBootstrap that the operator set is not kubejoin's to remove.
    if is_on and not kubelet_config.read_kubelet_configs(api):
        raise Failure(Remedies(run.advice.control_plane).no_kubelet_config(is_remembered=was_on))
    count = len(made)
    kubelet_config.set_serving_certs(api, is_on, dry_run=options.dry_run, made=made)
    if not is_on and made[count:]:
        run.note(
            warning(
                Cause.SERVING_CERT_SELF_SIGNED,
                "A kubelet that had the setting from kubelet-config goes back to a self-signed certificate at "
                "its node's next upgrade.",
                fix="To keep a node's signed one, run there: kubejoin repair",
            )
        )
    if is_on and not approver_runs(api):
        run.note(
            info(
                Cause.APPROVER_ABSENT,
                "kubejoin's approver is not running yet, and Kubernetes never approves a serving CSR.",
                "a kubelet takes the setting when its node joins, is upgraded or is repaired",
                "it then has no serving certificate until its CSR is approved, so kubectl logs and exec fail",
                fix=deployed_approver_fix(api)
                or "Unless another approver runs, bind the Nodes with `kubejoin binding import`, then deploy "
                "`kubejoin approver manifests --image IMAGE` or run: kubejoin approver run",
            )
        )


def info_change(found: Survey, endpoint: Endpoint) -> Change | None:
    """The change that cluster-info needs in order to publish `endpoint` and the current CA, if any."""
    reasons = [f"it publishes {endpoint.url}"] if found.advertised != endpoint else []
    is_current = found.published_ca and found.update and not found.update.reasons
    reasons += [] if is_current else ["it publishes the current CA"]
    if not reasons:
        return None
    where = (cluster_info.NAMESPACE, cluster_info.NAME)
    return Change("update" if found.info else "create", "ConfigMap", *where, "; ".join(reasons))


def _publish(
    api: Api, options: PrepareOptions, found: Survey, endpoint: Endpoint, made: list[Change]
) -> None:
    api.run.note(*found.doubts(endpoint, api.run.advice.control_plane))
    if change := info_change(found, endpoint):
        if not options.dry_run:
            publication.publish(api, publication.content_for(endpoint, found.ca_for(endpoint)))
        made.append(change)


def _grant(
    api: Api,
    options: PrepareOptions,
    distribution: Distribution,
    switches: frozenset[Switch],
    made: list[Change],
) -> None:
    wanted = grants.for_joining(_kubelet_config_name(api))
    if members := distribution.members:
        # It has no nodes, so their rights go. It gets no namespace either, for it copies each into its members.
        kept = {grant.name for grant in members.grants}
        for_nodes = [grant for grant in (*wanted, AUTO_APPROVAL) if grant.name not in kept]
        grants.ensure_grants(api, members.grants, for_nodes, dry_run=options.dry_run, made=made)
        return
    grants.ensure_namespace(api, dry_run=options.dry_run, made=made, switches=given_in(options))
    withdrawn = grants.withdrawn_by(switches)
    wanted += [] if AUTO_APPROVAL in withdrawn else [AUTO_APPROVAL]
    grants.ensure_grants(api, wanted, withdrawn, dry_run=options.dry_run, made=made)


def _kubelet_config_name(api: Api) -> str:
    """Before 1.24, kubeadm put the release in the name."""
    versioned = f"kubelet-config-{api.release()}"
    return versioned if api.get_or_empty(config_map_path("kube-system", versioned)) else "kubelet-config"


def _examine(api: Api, options: PrepareOptions, found: Survey, switches: frozenset[Switch]) -> None:
    run, remedies = api.run, Remedies(api.run.advice.control_plane)
    if allows_everything(api):
        run.note(remedies.authorization_off())
    elif switches & {Switch.BOUND_ONLY, Switch.SERVING_CERTS}:
        # The authorizer's cache may still hold the binding that was just deleted.
        eventually(run, probes.CACHE_SECONDS, lambda: all(each.binding for each in openings(api)))
        withdrawn = {grant.name for grant in grants.withdrawn_by(switches)}  # A dry run leaves them.
        if others := [each for each in openings(api) if each.binding not in withdrawn]:
            run.note(remedies.plain_tokens_approved(others, switches))
    if not options.dry_run:
        run.say("probe", "Trying a token, a CSR and an anonymous request")
        run.note(*probes.probe_tokens(api, remedies))
        if unsigned := probes.probe_signer(api, remedies):
            run.note(
                stopped_by_a_bundle(api, read_client_cas(api, found.root or ()), is_stuck=True) or unsigned
            )
        run.note(probes.probe_anonymous(api, remedies, retry_for=probes.CACHE_SECONDS))
