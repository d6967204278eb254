"""Whether a new node could join: cluster-info, the tokens and their rights."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kubejoin.cluster import binding, pool, probes
from kubejoin.cluster.approver_check import approved_as_any_node
from kubejoin.cluster.publication import PATH, signers_among
from kubejoin.cluster.rights import ASK, BE_ANY_NODE, ROTATE, review, token_may
from kubejoin.cluster.session import eventually
from kubejoin.cluster.token_secret import ID, PLAIN_GROUP, StoredToken, secret_name
from kubejoin.doctor.certificates import strictness
from kubejoin.doctor.cluster.facts import Cluster
from kubejoin.doctor.cluster.grouping import some
from kubejoin.doctor.ends import server_end
from kubejoin.enroll.cluster_info_limit import overflow, room_in
from kubejoin.findings import Cause, Finding, command, error, info, operands, warning
from kubejoin.kube.admission import Kind, token_kind
from kubejoin.kube.cluster_info import ClusterInfo
from kubejoin.pki.certificate import chains_to
from kubejoin.pki.names import NODES_GROUP, node_user

_SIGNING_SECONDS = 1.0  # A token may be a moment old.
_OF_ONE_TOKEN = (binding.SERIAL_PREFIX, pool.SERIAL_PREFIX)


def check_discovery(cluster: Cluster) -> str:
    """Check the API server's certificate, and that cluster-info is public, current and names a usable address."""
    found, run, prepare = cluster.survey, cluster.run, cluster.remedies.prepare
    if not found.root or chains_to(found.served, cluster.ca):  # Otherwise it is a gateway's.
        run.note(server_end(found.served, cluster.now, cluster.distribution.advice))
    if found.info is None:
        summary = "There is no cluster-info, so a join command with a pin cannot fetch the CA."
        run.note(cluster.if_joined_by_token(error(Cause.CLUSTER_INFO_MISSING, summary, fix=prepare)))
        return "no cluster-info"
    if hidden := probes.probe_anonymous(cluster.api, cluster.remedies):
        # Anonymous access is often off on purpose; a private cluster-info is not.
        private = hidden.cause == Cause.CLUSTER_INFO_MISSING
        run.note(cluster.if_joined_by_token(replace(hidden, severity="error") if private else hidden))
    if not found.published_ca:
        summary = (
            "cluster-info does not hold the cluster's current CA, so new nodes cannot verify the server."
        )
        run.note(cluster.if_joined_by_token(error(Cause.CLUSTER_INFO_CA_STALE, summary, fix=prepare)))
    elif (update := found.update) and update.reasons:
        summary = "cluster-info is behind the cluster's CA, so new nodes get an outdated copy."
        stale = warning(Cause.CLUSTER_INFO_CA_STALE, summary, *update.reasons, fix=prepare)
        has_ended = not any(member.valid_at(cluster.now) for member in found.published_ca)
        run.note(cluster.if_joined_by_token(replace(stale, severity="error") if has_ended else stale))
    run.note(strictness(found.published_ca))
    if not (advertised := found.advertised):
        summary = "cluster-info names no usable address, and tools such as kubeadm need one."
        fix = f"{prepare} --endpoint https://HOST:PORT"
        run.note(cluster.if_joined_by_token(warning(Cause.ADVERTISED_ADDRESS_UNREACHABLE, summary, fix=fix)))
        return "cluster-info names no address"
    # A cluster that its own administrator reaches only on loopback is a local one.
    local = advertised == found.admin.endpoint and found.is_inner(advertised)
    for doubt in found.doubts(advertised, cluster.distribution.advice):
        run.note(replace(doubt, severity="info") if local else cluster.if_joined_by_token(doubt))
    return f"cluster-info advertises {advertised}"


def check_tokens(cluster: Cluster) -> str:
    """Check that live tokens authenticate and are signed."""
    api, run, live = cluster.api, cluster.run, cluster.live_tokens
    now = cluster.now
    if dead := {each.id: problem for each in cluster.tokens if (problem := each.problem(now))}:
        run.note(_unusable(dead))
    tried = next(filter(_should_authenticate, live), None)
    if tried and tried.token and not probes.authenticates(api, tried.token) and tried.live(cluster.now):
        evidence = (f"token {tried.id} has not expired, but does not authenticate",)
        run.note(replace(cluster.remedies.tokens_off(), evidence=evidence))
    if cluster.survey.info:
        run.note(_check_signatures(cluster))
    return f"{len(live)} valid, {len(dead)} expired or damaged"


def _delete_command(token_ids: Iterable[str]) -> str:
    ids = list(token_ids)[:100]
    if all(map(ID.fullmatch, ids)):
        return command("kubejoin", "token", "delete", *operands(*ids))
    return command("kubectl", "-n", "kube-system", "delete", "secret", *map(secret_name, ids))


def _unusable(problems: Mapping[str, str]) -> Finding:
    by_problem: dict[str, list[str]] = {}
    for token_id, problem in problems.items():
        by_problem.setdefault(problem, []).append(token_id)
    return info(
        Cause.TOKEN_EXPIRED_OR_UNKNOWN,
        "Some tokens have expired or are damaged, and a join with one of them fails.",
        *(f"{some(each)}: {problem}" for problem, each in by_problem.items()),
        fix=f"Create a new one with `kubejoin token create`. To remove these, run: {_delete_command(problems)}",
    )


def _check_signatures(cluster: Cluster) -> Finding | None:
    api, now = cluster.api, cluster.now
    live = signers_among(cluster.live_tokens, now)
    published = ClusterInfo.of({})

    def unsigned() -> list[str]:
        return [token.id for token in live if published.signature(token) != "valid"]

    def is_signed() -> bool:
        nonlocal published
        published = ClusterInfo.of(api.get_or_empty(PATH))
        return not unsigned()

    signed = eventually(cluster.run, _SIGNING_SECONDS, is_signed)
    # The signer also signs for some tokens that the API server refuses, and they take room too.
    needed, room = len(signers_among(cluster.tokens, now)), room_in(published)
    if signed:
        return overflow(needed + 1, room)
    if full := overflow(needed, room):
        return replace(full, severity="error", evidence=(f"unsigned: {some(unsigned())}", *full.evidence))
    return error(
        Cause.TOKEN_NOT_SIGNED,
        "cluster-info has no valid signature for some unexpired tokens, so a join that needs one, such as "
        "kubeadm's, hangs.",
        some(unsigned()),
        fix=cluster.remedies.no_bootstrap_signer().fix,
    )


def _should_authenticate(stored: StoredToken) -> bool:
    return "authentication" in stored.usages


def check_rights(cluster: Cluster) -> str:
    """Check that tokens may ask for certificates, and that nodes may renew theirs."""
    api, run, prepare = cluster.api, cluster.run, cluster.remedies.prepare
    if not cluster.joined_by_token:
        return "nothing shows that nodes join this cluster with bootstrap tokens"
    if members := cluster.distribution.members:
        if not all(token_may(api, right, "000000", [members.group]) for right in (ASK, members.approval)):
            summary = f"Tokens in {members.group} cannot obtain an agent's certificate."
            run.note(error(Cause.BOOTSTRAP_RBAC_MISSING, summary, fix=prepare))
        return "tokens may obtain agents' certificates"
    holders: dict[tuple[str, ...], list[str]] = {(PLAIN_GROUP,): []} if cluster.settings.kubeadm else {}
    for stored in filter(_should_authenticate, cluster.live_tokens):
        # Nothing is granted to one bound token's own group, and a fleet has thousands of those.
        shared = tuple(group for group in stored.groups if not group.startswith(_OF_ONE_TOKEN))
        holders.setdefault(shared, []).append(stored.id)
    for groups, ids in holders.items():
        whose = f"Tokens in {', '.join(groups) or 'no extra group'}"
        sample, evidence = ids[0] if ids else "000000", some(ids)
        kind = token_kind(groups)
        if not token_may(api, ASK, sample, groups):
            own = "Bind ClusterRole system:node-bootstrapper to one of those groups, or use another token."
            fix = prepare if kind or PLAIN_GROUP in groups else own
            fix = "Create another token for the pool, which restores the grant." if kind is Kind.POOL else fix
            run.note(error(Cause.BOOTSTRAP_RBAC_MISSING, f"{whose} may not create CSRs.", evidence, fix=fix))
        elif kind in (Kind.POOL, Kind.RECOVERY):  # These last, and many machines have them.
            run.note(approved_as_any_node(api, f"token {some(ids)}", sample, groups))
        elif ids and not kind and not token_may(api, BE_ANY_NODE, sample, groups):
            run.note(
                warning(
                    Cause.CLIENT_CSR_UNAPPROVED,
                    f"{whose} do not get automatic approval, so a join with one waits for manual approval.",
                    evidence,
                    fix="Join with a bound token (`kubejoin token create --node NAME --ip IP`), or approve each CSR "
                    f"manually. If these tokens are no longer needed, run: {_delete_command(ids)}",
                )
            )
    if not review(api, ROTATE, node_user("kubejoin-doctor"), [NODES_GROUP, "system:authenticated"]):
        summary = "Nodes' renewals are not approved automatically, so their client certificates will expire."
        run.note(warning(Cause.CLIENT_CSR_UNAPPROVED, summary, fix=prepare))
    return "tokens may create CSRs, and nodes may renew their certificates"
