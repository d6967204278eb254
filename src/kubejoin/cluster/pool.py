"""A pool token's rules, and their stored form. docs/pools.md has the format. Pure."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from ipaddress import ip_network

from kubejoin.cluster.binding import COMPONENT, LABELS, NAMESPACE
from kubejoin.findings import Json, Malformed
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields, text_at
from kubejoin.formats.go_regexp import GoRegexp
from kubejoin.formats.rfc3339 import parse_time
from kubejoin.frozen import frozen
from kubejoin.kube.admission import POOL_GROUP
from kubejoin.kube.api import config_map_path
from kubejoin.pki.certificate import stamp
from kubejoin.pki.names import SubjectAltNames, is_numeric
from kubejoin.pki.reserved import Network, Reserved

FORMAT = 1
POOL = "pool"  # The component of its ConfigMap.
SERIAL_PREFIX = f"{POOL_GROUP}:"
USUAL_NODES, MOST_NODES = 1000, 5000  # The second is Kubernetes' own limit.
MOST_NAMES = 8
"""For one machine, beside its node name."""

_PREFIX = "pool."
_KEY = "pool.json"
_LONGEST_PATTERN = 256
_LONGEST_NAME = 253
_MOST_STEPS = 5000
_UNRELATED = ("kubernetes", "localhost", "control-plane", "www.example.com")


@frozen
class PoolToken:
    """What one token admits. A pool may have several tokens, which share its count of nodes.

    `serial` tells the token from others that had its id, as a binding's does.
    """

    pool: str
    token_id: str
    serial: str
    allow_name: str
    networks: tuple[Network, ...]
    max_nodes: int = USUAL_NODES
    expires: datetime | None = None

    @property
    def groups(self) -> tuple[str, str]:
        return POOL_GROUP, SERIAL_PREFIX + self.serial

    def is_for(self, groups: Iterable[str]) -> bool:
        """Whether a token with this id and these groups is this one."""
        return set(filter(is_pool_group, groups)) == set(self.groups)

    def objections(self, node: str, listed: SubjectAltNames) -> Iterator[str]:
        """Why a machine with this name, and these further names and addresses, is not one of the pool's."""
        pattern = name_pattern(self.allow_name)
        for name in (node, *listed.dns):
            if is_numeric(name) and (name != node or "." in name):
                yield f"the name {name} could be read as an address"
            elif not pattern.matches(name):
                yield f"the name {name} does not match {self.allow_name}, the pattern of pool {self.pool}"
        for address in listed.ips:
            if not any(address in network for network in self.networks):
                yield f"{address} is not in {', '.join(map(str, self.networks))}, the ranges of pool {self.pool}"

    def overreach(self, reserved: Reserved) -> Iterator[str]:
        """What its ranges hold that is no worker's to have."""
        for network in self.networks:
            for address in reserved.api_servers.ips:
                if address in network and not any(address in each for each in reserved.service_networks):
                    yield f"{network} holds {address}, an address of the API server"
            for services in reserved.service_networks:
                if network.overlaps(services):
                    yield f"{network} overlaps {services}, where Services have their addresses"

    @classmethod
    def of(cls, config_map: Json) -> "PoolToken":
        fields = Fields(documents.load(text_at(config_map, "data", _KEY)))
        if fields.text("version") != str(FORMAT):
            raise Malformed(f"its format is {fields.text('version')!r}, and this kubejoin reads {FORMAT}")
        if fields.text("token_id") != token_id_of(config_map):
            raise Malformed("it is stored under another token's name")
        name_pattern(fields.text("allow_name"))
        try:
            networks = tuple(map(ip_network, fields.texts("allow_cidrs")))
        except ValueError as problem:
            raise Malformed(str(problem)) from None
        expires = parse_time(fields.text("expires")) if fields.text("expires") else None
        named = (fields.text(key) for key in ("pool", "token_id", "serial", "allow_name"))
        pool, token_id, serial, allow_name = named
        return cls(pool, token_id, serial, allow_name, networks, fields.count("max_nodes"), expires)

    def described(self) -> Json:
        """The fields that reports show."""
        return {
            "pool": self.pool,
            "allow_name": self.allow_name,
            "allow_cidrs": list(map(str, self.networks)),
            "max_nodes": self.max_nodes,
        }

    def config_map(self) -> Json:
        token = {
            "token_id": self.token_id,
            "serial": self.serial,
            "expires": self.expires and stamp(self.expires),
        }
        stored = json.dumps({"version": FORMAT, **self.described(), **token}, indent=2)
        metadata = {"name": _PREFIX + self.token_id, "labels": LABELS | {COMPONENT: POOL}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: stored}}


@lru_cache(maxsize=64)
def name_pattern(text: str) -> GoRegexp:
    """Raises `Malformed` for a pattern that a machine could use to tie up the approver, or to take any name."""
    if not 0 < len(text) <= _LONGEST_PATTERN:
        raise Malformed(f"it must have 1 to {_LONGEST_PATTERN} characters")
    pattern = GoRegexp.parse(text, ignore_case=True)
    if pattern.most_steps(_LONGEST_NAME) > _MOST_STEPS:
        raise Malformed("it has too many repetitions, or one inside another, to be matched in bounded time")
    if len(matched := [name for name in _UNRELATED if pattern.matches(name)]) > 1:
        raise Malformed(f"it matches almost any name, such as {' and '.join(matched[:2])}")
    return pattern


def is_pool_group(group: str) -> bool:
    """Whether a group is that of all pool tokens, or that of a single one."""
    return group == POOL_GROUP or group.startswith(SERIAL_PREFIX)


def pool_token_path(token_id: str) -> str:
    return config_map_path(NAMESPACE, _PREFIX + token_id)


def token_id_of(config_map: Json) -> str | None:
    """The token whose rules a ConfigMap holds, or None if it is about something else."""
    name = text_at(config_map, "metadata", "name")
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None
