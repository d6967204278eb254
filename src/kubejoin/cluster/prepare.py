"""Makes any cluster joinable."""

from dataclasses import replace

from kubejoin.cluster import grants, probes, publication
from kubejoin.cluster.grants import AUTO_APPROVAL, Change
from kubejoin.cluster.publication import Survey
from kubejoin.cluster.remedies import Remedies
from kubejoin.cluster.rights import allows_everything, openings
from kubejoin.cluster.session import connected, eventually
from kubejoin.findings import Cause, Report, warning
from kubejoin.kube import cluster_info
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_endpoint
from kubejoin.options import PrepareOptions
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run


def prepare_cluster(options: PrepareOptions, *, progress: Listener | None = None) -> Report:
    """Give a cluster its cluster-info and the RBAC for joining. On a prepared cluster it changes nothing."""
    run = Run(None, progress)

    def everything() -> None:
        given = None if options.endpoint is None else read_endpoint(options.endpoint, "--endpoint")
        made: list[Change] = []
        with connected(options, run) as api:
            chosen = options
            if options.bound_only is None and grants.is_bound_only(api):
                run.say("check", "Keeping --bound-only from an earlier run; --bound-only=false ends it")
                chosen = replace(options, bound_only=True)
            try:
                _change(api, chosen, given, made)
            finally:
                run.result.update(changes=[change.to_dict() for change in made], dry_run=options.dry_run)
            _examine(api, chosen)

    return run.report(everything)


def info_change(found: Survey, endpoint: Endpoint) -> Change | None:
    reasons = [f"it publishes {endpoint.url}"] if found.advertised != endpoint else []
    reasons += [] if found.published_ca else ["it publishes the current CA"]
    if not reasons:
        return None
    where = (cluster_info.NAMESPACE, cluster_info.NAME)
    return Change("update" if found.info else "create", "ConfigMap", *where, "; ".join(reasons))


def _change(api: Api, options: PrepareOptions, given: Endpoint | None, made: list[Change]) -> None:
    found = publication.survey(api)
    endpoint = given or found.advertised or api.server.endpoint
    ca = found.ca_for(endpoint)
    api.run.result.update(endpoint=endpoint.url, ca_cert_hashes=list(pins_of(ca)))
    api.run.note(*found.doubts(endpoint))
    if change := info_change(found, endpoint):
        if not options.dry_run:
            publication.publish(api, publication.content_for(endpoint, ca))
        made.append(change)

    grants.ensure_namespace(api, dry_run=options.dry_run, made=made, bound_only=options.bound_only)
    wanted = grants.for_joining(_kubelet_config_name(api))
    withdrawn = [AUTO_APPROVAL] if options.bound_only else []
    wanted += [] if options.bound_only else [AUTO_APPROVAL]
    grants.ensure_grants(api, wanted, withdrawn, dry_run=options.dry_run, made=made)


def _kubelet_config_name(api: Api) -> str:
    """Before 1.24, kubeadm put the release in the name."""
    versioned = f"kubelet-config-{api.release()}"
    return versioned if api.get_or_empty(config_map_path("kube-system", versioned)) else "kubelet-config"


def _examine(api: Api, options: PrepareOptions) -> None:
    run, remedies = api.run, Remedies.of(api)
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
        run.note(probes.probe_signer(api, remedies))
        run.note(probes.probe_anonymous(api, remedies, retry_for=probes.CACHE_SECONDS))
