"""What a caller asks of an administrator's commands. Values are given as on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubejoin.options import Options, StrPath


@dataclass(frozen=True, kw_only=True)
class AdminOptions(Options):
    """How an administrator's command reaches the cluster: as kubectl would."""

    kubeconfig: StrPath | None = None
    context: str | None = None
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class PrepareOptions(AdminOptions):
    """The flags of `kubejoin cluster prepare`. A switch that is None keeps the cluster's last choice."""

    endpoint: str | None = None
    bound_only: bool | None = None
    dry_run: bool = False
    serving_certs: bool | None = None
    recovery: bool | None = None


class UsualTtl(float):
    """The default of `TokenOptions.ttl`, which can be told from the same number when a caller gives it."""


@dataclass(frozen=True, kw_only=True)
class TokenOptions(AdminOptions):
    """The flags of `kubejoin token create`. `ttl` is in seconds, and 0 is for ever, as is a pool's default."""

    token: str | None = field(default=None, repr=False)
    ttl: float = UsualTtl(24 * 3600)
    usages: Sequence[str] = ("signing", "authentication")
    groups: Sequence[str] = ()
    description: str = ""
    endpoint: str | None = None
    discovery_file: StrPath | None = None
    node: str | None = None
    ips: Sequence[str] = ()
    dns: Sequence[str] = ()
    replace: bool = False
    control_plane: bool = False
    dry_run: bool = False
    pool: str | None = None
    allow_name: str | None = None
    allow_cidrs: Sequence[str] = ()
    max_nodes: int | None = None


@dataclass(frozen=True, kw_only=True)
class BindingOptions(AdminOptions):
    """The flags of `kubejoin binding set`."""

    node: str
    ips: Sequence[str]
    dns: Sequence[str] = ()
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class ImportOptions(AdminOptions):
    """The flags of `kubejoin binding import`. Without `nodes`, it is about every Node."""

    nodes: Sequence[str] = ()
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class RemoveNodeOptions(AdminOptions):
    """The flags of `kubejoin cluster remove-node`."""

    node: str
    force: bool = False
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class DeleteOptions(AdminOptions):
    """`names` are tokens or their ids for `delete_tokens`, and nodes for `delete_bindings`."""

    names: Sequence[str] = field(repr=False)
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(AdminOptions):
    """The approver's policy flags. `max_lifetime` is in seconds."""

    allow_cidrs: Sequence[str] = ()
    allow_names: Sequence[str] = ()
    verify_dns: bool = False
    deny: bool = False
    shared_cidrs: Sequence[str] = ()
    service_cidrs: Sequence[str] = ()
    cluster_domains: Sequence[str] = ()
    reserve: Sequence[str] = ()
    max_lifetime: float | None = None


@dataclass(frozen=True, kw_only=True)
class ApproverOptions(PolicyOptions):
    """The flags of `kubejoin approver run`."""

    once: bool = False
    dry_run: bool = False
    leader_election: bool | None = None
    lease_duration: float = 15.0
    metrics_bind_address: str | None = None
    health_probe_bind_address: str | None = None
    api_servers: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ManifestOptions(PolicyOptions):
    """The flags of `kubejoin approver manifests`."""

    image: str
    any_node: bool = False
    node_selectors: Sequence[str] = ()
    tolerations: Sequence[str] = ()
    replicas: int = 1
    api_servers: Sequence[str] = ()
