"""What cluster-info should say, and the one write that changes it and signs it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from datetime import datetime

from kubejoin.cluster.ca_keys import keys_of
from kubejoin.cluster.client_cas import ClientCas, read_client_cas
from kubejoin.cluster.published_ca import Update, update_for
from kubejoin.cluster.session import write
from kubejoin.cluster.token_secret import StoredToken, read_tokens, server_time
from kubejoin.enroll.cluster_info_limit import overflow, room_in
from kubejoin.findings import Cause, Failure, Finding, Json, Malformed, command, error, warning
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.formats import documents
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.cluster_info import NAME, NAMESPACE, SIGNATURE_PREFIX, ClusterInfo
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.kubeconfig import cluster_fields
from kubejoin.kube.server import Server
from kubejoin.pki.certificate import Bundle, chains_to, load_bundle
from kubejoin.pki.names import SubjectAltNames, as_address
from kubejoin.pki.token import BootstrapToken

PATH = config_map_path(NAMESPACE, NAME)

_INNER_NAMES = ("localhost", "kubernetes", "kubernetes.default")
_INNER_DOMAINS = (".localhost", ".svc", ".cluster.local")


@frozen
class Survey:
    """What the administrator's connection, and the cluster itself, say of its address and CA."""

    admin: Server
    served: Bundle
    root: Bundle | None = None
    info: ClusterInfo | None = None
    service_ip: str = ""
    clients: ClientCas = field(default_factory=ClientCas)
    """They are read only when the server, `root` and cluster-info disagree."""

    @property
    def advertised(self) -> Endpoint | None:
        return self.info.advertised() if self.info else None

    @property
    def listed_ca(self) -> Bundle:
        """Whatever cluster-info holds."""
        with suppress(Malformed):
            return self.info.ca() if self.info else ()
        return ()

    @property
    def published_ca(self) -> Bundle | None:
        """cluster-info's CA, unless it is unreadable or would not verify the API server."""
        ca, root = self.listed_ca, self.root or ()
        is_direct = chains_to(self.served, (*root, *self.clients.accepted))
        return ca if chains_to(self.served, ca) or (not is_direct and keys_of(ca) & keys_of(root)) else None

    @property
    def update(self) -> Update | None:
        """How to bring cluster-info's CA up to date. None if nothing in it is the cluster's."""
        ca, root = self.listed_ca, self.root or ()
        if not (self.published_ca or keys_of(ca) & keys_of(root)):
            return None
        return update_for(ca, root, self.served, self.clients, self.admin.ca or ())

    def ca_for(self, endpoint: Endpoint) -> Bundle:
        """The CA that cluster-info should hold."""
        if update := self.update:
            return update.ca
        if (
            self.root
            and not chains_to(self.served, self.root)
            and chains_to(self.served, self.clients.accepted)
        ):
            return update_for(self.root, self.root, self.served, self.clients).ca
        # Behind a gateway, the administrator verifies the gateway's CA and not the cluster's.
        root_fits = self.root and (chains_to(self.served, self.root) or endpoint != self.admin.endpoint)
        if ca := self.root if root_fits else self.admin.ca or self.root:
            return ca
        raise Failure(
            error(
                Cause.CLUSTER_INFO_MISSING,
                "Neither the cluster nor the kubeconfig names the cluster's CA.",
                fix="Put the CA in the kubeconfig: kubectl config set-cluster NAME --certificate-authority=FILE",
            )
        )

    def is_inner(self, endpoint: Endpoint) -> bool:
        """Whether only the control plane's own host, or a pod, could reach `endpoint`."""
        host = endpoint.host
        if address := as_address(host):
            return address.is_loopback or address.is_unspecified or host == self.service_ip
        return host in _INNER_NAMES or host.endswith(_INNER_DOMAINS) or ".svc." in host

    def join_endpoint(self) -> Endpoint:
        advertised, own = self.advertised, self.admin.endpoint
        return own if not advertised or (self.is_inner(advertised) and not self.is_inner(own)) else advertised

    def doubts(self, endpoint: Endpoint, advice: ControlPlaneAdvice) -> list[Finding]:
        """Why another machine could not use `endpoint`."""
        names = self.served[0].names if self.served else SubjectAltNames()
        if self.is_inner(endpoint):
            outer = [
                name for name in names.texts() if not self.is_inner(Endpoint(name, 0)) and "*" not in name
            ]
            # An inner address may have a port of its own, so the one that the administrator uses comes first.
            guess = Endpoint(outer[0] if outer else "HOST", endpoint.port)
            better = self.admin.endpoint if self.admin.endpoint.host in outer else guess
            return [
                warning(
                    Cause.ADVERTISED_ADDRESS_UNREACHABLE,
                    f"No other machine can reach the API server as {endpoint}.",
                    f"its certificate is also for {', '.join(outer)}" if outer else "",
                    fix=f"Publish an address that other machines can reach: {advice.prepare} --endpoint "
                    + command(better.url),
                )
            ]
        # The certificate of a gateway says nothing about the API server's.
        direct = chains_to(self.served, self.ca_for(endpoint))
        wildcard = "" if as_address(endpoint.host) else "*." + endpoint.host.partition(".")[2]
        if direct and not {endpoint.host, wildcard} & set(names.texts()):
            return [
                warning(
                    Cause.API_CERT_SAN_MISSING,
                    f"The API server's certificate is not valid for {endpoint.host}.",
                    f"it is valid for {names}",
                    fix=f"Publish one of those with `{advice.prepare} --endpoint URL`, or "
                    f"{advice.add_name.format(name=endpoint.host)}.",
                )
            ]
        return []


def survey(api: Api) -> Survey:
    found, root = api.get_or_none(PATH), None
    with suppress(Malformed):
        published = api.get_or_empty(config_map_path(NAMESPACE, "kube-root-ca.crt"))
        root = load_bundle(text_at(published, "data", "ca.crt").encode())
    seen = Survey(
        admin=api.server,
        served=api.peer.chain if api.peer else (),
        root=root,
        info=ClusterInfo.of(found) if found else None,
        service_ip=text_at(
            api.get_or_empty("/api/v1/namespaces/default/services/kubernetes"), "spec", "clusterIP"
        ),
    )
    if root and (keys_of(seen.listed_ca) != keys_of(root) or not chains_to(seen.served, root)):
        return replace(seen, clients=read_client_cas(api, root))
    return seen


def content_for(endpoint: Endpoint, ca: Bundle) -> str:
    cluster = {"name": "", "cluster": cluster_fields(Server(endpoint, ca))}
    return documents.dump({"apiVersion": "v1", "kind": "Config", "clusters": [cluster]})


def signed(data: Json, content: str, signers: Sequence[BootstrapToken]) -> Json:
    """cluster-info's data with `content`, signed by as many of `signers` as fit and by no other token.

    Those that have a signature come first, so that a new token takes no other's place.
    """
    unsigned = _unsigned(data) | {"kubeconfig": content}
    room = room_in(ClusterInfo.of({"data": unsigned}))
    in_turn = sorted(signers, key=lambda each: SIGNATURE_PREFIX + each.id not in data)
    return unsigned | {SIGNATURE_PREFIX + each.id: each.sign(content) for each in in_turn[:room]}


def signers_among(tokens: Sequence[StoredToken], now: datetime) -> list[BootstrapToken]:
    """The tokens that the bootstrap signer signs for."""
    return [each.token for each in tokens if each.token and each.signs(now)]


def publish(api: Api, content: str | None = None, *, to_come: int = 0) -> Finding | None:
    """Bring the signatures up to date and, in the same write, put `content` in place if it is given.

    The finding says that not all of them fit, or that those of `to_come` more tokens would not.
    """

    def attempt() -> Finding | None:
        # In this order: a token that someone signs for after the first read makes the write conflict.
        found = api.get_or_none(PATH)
        if not (text := content or text_at(found, "data", "kubeconfig")):
            return None
        before = (found or {}).get("data") or {}
        signers = signers_among(read_tokens(api), server_time(api))
        data = signed(before, text, signers)
        if found is None:
            write(api, "POST", PATH.rpartition("/")[0], {"metadata": {"name": NAME}, "data": data})
        elif data != before:
            write(api, "PUT", PATH, found | {"data": data})
        return overflow(len(signers) + to_come, room_in(ClusterInfo.of({"data": data})))

    return api.run.retry(attempt)


def _unsigned(data: Json) -> Json:
    return {key: value for key, value in data.items() if not key.startswith(SIGNATURE_PREFIX)}
