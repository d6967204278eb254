"""Stores, reads and deletes the rules of pool tokens."""

from contextlib import suppress
from ipaddress import ip_network

from kubejoin.cluster import grants
from kubejoin.cluster.binding import COLLECTION, COMPONENT
from kubejoin.cluster.pool import POOL, PoolToken, pool_token_path
from kubejoin.cluster.rbac import RBACSubject, Right
from kubejoin.cluster.rights import ASK
from kubejoin.cluster.session import list_all, remove
from kubejoin.cluster.undoing import clean_up, left_behind
from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.kube.admission import POOL_GROUP
from kubejoin.kube.api import Api
from kubejoin.kube.identities import load_reserved
from kubejoin.pki.reserved import Network, Reserved

_MOST_ADVISED = 24
_POOLS = RBACSubject("Group", POOL_GROUP)
_GRANTS = (
    grants.Grant(
        "kubejoin:pool-tokens", "pool tokens may ask for a certificate", _POOLS, ASK, grants.BOOTSTRAPPER
    ),
    grants.Grant(
        "kubejoin:pool-token-events",
        "pool tokens may read why a CSR is pending",
        _POOLS,
        Right("get", "", "events"),
        namespace="default",
    ),
)


class NewPoolToken:
    """Making one refuses ranges that hold what is the cluster's own, and changes nothing."""

    def __init__(self, api: Api, wanted: PoolToken) -> None:
        self._api, self._wanted, self._may_be_stored = api, wanted, False
        reserved = load_reserved(api)
        if held := list(wanted.overreach(reserved)):
            rest = _without(wanted.networks, reserved)
            example = f" These leave them out: --allow-cidr {','.join(map(str, rest))}"
            raise Failure(
                error(
                    Cause.IDENTITY_RESERVED,
                    f"The ranges of pool {wanted.pool} hold addresses that no worker may have.",
                    *held,
                    fix="Give only the ranges of the pool's machines."
                    + example * (0 < len(rest) <= _MOST_ADVISED),
                )
            )

    def store(self) -> None:
        """Call it once the token's Secret is stored: rules under the same id are then a deleted token's."""
        api = self._api
        made: list[grants.Change] = []
        grants.ensure_namespace(api, dry_run=False, made=made)
        grants.ensure_grants(api, _GRANTS, dry_run=False, made=made)
        for change in made:
            api.run.say(change.action, f"{change.kind} {change.name}: {change.purpose}")
        self._may_be_stored = True
        remove(api, pool_token_path(self._wanted.token_id))
        api.request_or_fail("POST", COLLECTION, self._wanted.config_map())

    def undo(self) -> None:
        """It raises no `Failure`."""
        token_id = self._wanted.token_id
        if self._may_be_stored:
            left = left_behind(token_id, f"The pool rules of token {token_id} could not be deleted again.")
            clean_up(self._api, lambda api: remove(api, pool_token_path(token_id)), left)


def read_pool_tokens(api: Api) -> dict[str, PoolToken]:
    """By token id. Rules that cannot be read admit nobody, and are left out."""
    found = {}
    for config_map in list_all(api, COLLECTION, labelSelector=f"{COMPONENT}={POOL}"):
        with suppress(Malformed):
            rules = PoolToken.of(config_map)
            found[rules.token_id] = rules
    return found


def _without(networks: tuple[Network, ...], reserved: Reserved) -> list[Network]:
    rest = list(networks)
    for cut in (*reserved.service_networks, *map(ip_network, reserved.api_servers.ips)):
        rest = [part for network in rest for part in _minus(network, cut)]
    return rest


def _minus(network: Network, cut: Network) -> list[Network]:
    if not network.overlaps(cut):
        return [network]
    halves = network.subnets() if network.prefixlen < cut.prefixlen else ()
    return [part for half in halves for part in _minus(half, cut)]
