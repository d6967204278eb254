"""Makes any cluster joinable."""

from dataclasses import replace
from typing import Literal, TypedDict

from kubejoin.cluster import grants, probes, publication
from kubejoin.cluster.client_cas import read_client_cas
from kubejoin.cluster.distribution import Distribution, Recogniser, connect
from kubejoin.cluster.grants import AUTO_APPROVAL, Change
from kubejoin.cluster.publication import Survey
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import allows_everything, openings
from kubejoin.cluster.session import eventually
from kubejoin.cluster.signer import stopped_by_a_bundle
from kubejoin.findings import Cause, Json, Report, warning
from kubejoin.kube import cluster_info
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_endpoint
from kubejoin.options import PrepareOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, start_run


class PrepareResult(TypedDict, total=False):
    """The result of `cluster prepare`."""

    endpoint: str
    ca_cert_hashes: list[str]
    changes: list[Json]
    dry_run: bool
    admits: Literal["nodes", "members"]


def prepare_cluster(options: PrepareOptions, recognise: Recogniser, progress: Listener | None) -> Report:
    """`cluster prepare`."""
    run = start_run(options, progress)
    result: PrepareResult = {}

    def everything() -> None:
        given = None if options.endpoint is None else read_endpoint(options.endpoint, "--endpoint")
        made: list[Change] = []
        with connect(options, run, recognise) as (api, distribution):
            chosen = options
            if options.bound_only:
                distribution.require_nodes("--bound-only")
            if options.bound_only is None and not distribution.members and grants.is_bound_only(api):
                run.say("check", "Keeping --bound-only from an earlier run; --bound-only=false ends it")
                chosen = replace(options, bound_only=True)
            try:
                found = publication.survey(api)
                endpoint = given or found.advertised or api.server.endpoint
                ca = found.ca_for(endpoint)
                result["endpoint"], result["ca_cert_hashes"] = endpoint.url, list(pins_of(ca))
                result["admits"] = "members" if distribution.members else "nodes"
                _publish(api, chosen, found, endpoint, made)
                _grant(api, chosen, distribution, made)
            finally:
                result["changes"] = [change.to_dict() for change in made]
                result["dry_run"] = options.dry_run
            _examine(api, chosen, found)

    return run.report(everything, result)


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


def _grant(api: Api, options: PrepareOptions, distribution: Distribution, made: list[Change]) -> None:
    wanted = grants.for_joining(_kubelet_config_name(api))
    if members := distribution.members:
        # It has no nodes, so their rights go. It gets no namespace either, for it copies each into its members.
        kept = {grant.name for grant in members.grants}
        for_nodes = [grant for grant in (*wanted, AUTO_APPROVAL) if grant.name not in kept]
        grants.ensure_grants(api, members.grants, for_nodes, dry_run=options.dry_run, made=made)
        return
    grants.ensure_namespace(api, dry_run=options.dry_run, made=made, bound_only=options.bound_only)
    withdrawn = [AUTO_APPROVAL] if options.bound_only else []
    wanted += [] if options.bound_only else [AUTO_APPROVAL]
    grants.ensure_grants(api, wanted, withdrawn, dry_run=options.dry_run, made=made)


def _kubelet_config_name(api: Api) -> str:
    """Before 1.24, kubeadm put the release in the name."""
    versioned = f"kubelet-config-{api.release()}"
    return versioned if api.get_or_empty(config_map_path("kube-system", versioned)) else "kubelet-config"


def _examine(api: Api, options: PrepareOptions, found: Survey) -> None:
    run, remedies = api.run, Remedies(api.run.advice.control_plane)
    if allows_everything(api):
        run.note(remedies.authorization_off())
    elif options.bound_only:
        # The authorizer's cache may still hold the binding that was just deleted.
        eventually(run, probes.CACHE_SECONDS, lambda: all(each.binding for each in openings(api)))
        if others := [each for each in openings(api) if each.binding != AUTO_APPROVAL.name]:
            run.note(
                warning(
                    Cause.PLAIN_TOKENS_APPROVED,
                    "Some tokens are still approved as any node, by a grant that kubejoin did not make.",
                    *(each.description for each in others),
                    fix=remedies.closing(others),
                )
            )
    if not options.dry_run:
        run.say("probe", "Trying a token, a CSR and an anonymous request")
        run.note(*probes.probe_tokens(api, remedies))
        if unsigned := probes.probe_signer(api, remedies):
            run.note(
                stopped_by_a_bundle(api, read_client_cas(api, found.root or ()), is_stuck=True) or unsigned
            )
        run.note(probes.probe_anonymous(api, remedies, retry_for=probes.CACHE_SECONDS))
