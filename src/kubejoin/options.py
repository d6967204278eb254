"""What a caller asks for. Values are given as on the command line, and checked when a command runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

StrPath = str | PathLike[str]
ServingMode = Literal["auto", "always", "never"]


@dataclass(frozen=True, kw_only=True)
class TrustOptions:
    """The secret, and what to trust. Each field is the flag of the same name; `pins` are the CA hashes."""

    token: str | None = field(default=None, repr=False)
    token_file: StrPath | None = field(default=None, repr=False)  # The token itself is an easy slip here.
    discovery_token: str | None = field(default=None, repr=False)
    tls_bootstrap_token: str | None = field(default=None, repr=False)
    pins: Sequence[str] = ()
    ca_file: StrPath | None = None
    discovery_file: StrPath | None = field(default=None, repr=False)
    unsafe_skip_ca_verification: bool | None = None
    agent_port: int | None = None


@dataclass(frozen=True, kw_only=True)
class MemberOptions:
    """Which member cluster a command with `profile="karmada"` is about."""

    kubeconfig: StrPath | None = None
    context: str | None = None
    namespace: str | None = None


@dataclass(frozen=True, kw_only=True)
class AgentOptions(MemberOptions):
    """karmadactl's flags for the agent. None stands for its default."""

    cluster_name: str | None = None
    cluster_namespace: str | None = None
    cluster_provider: str | None = None
    cluster_region: str | None = None
    cluster_zones: Sequence[str] = ()
    proxy_server_address: str | None = field(default=None, repr=False)
    karmada_agent_image: str | None = None
    karmada_agent_replicas: int | None = None
    cert_expiration_seconds: int | None = None
    enable_cert_rotation: bool = False
    ca_cert_path: StrPath | None = None


@dataclass(frozen=True, kw_only=True)
class RegisterOptions(TrustOptions, AgentOptions):
    """The flags of `kubejoin register`. `timeout` is in seconds."""

    targets: Sequence[str] = field(default=(), repr=False)
    server: str | None = None
    no_wait: bool = False
    dry_run: bool = False
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class JoinOptions(TrustOptions, AgentOptions):
    """The flags of `kubejoin join`. `timeout` is in seconds."""

    targets: Sequence[str] = field(default=(), repr=False)
    config: StrPath | None = None
    profile: str | None = None
    worker: bool = False
    control_plane: bool = False
    certificate_key: str | None = field(default=None, repr=False)
    apiserver_advertise_address: str | None = None
    apiserver_bind_port: int | None = None
    node_name: str | None = None
    node_ips: Sequence[str] = ()
    sans: Sequence[str] = ()
    serving_cert: ServingMode = "auto"
    approve: bool = False
    cluster_dns: Sequence[str] = ()
    cluster_domain: str | None = None
    server: str | None = None
    cri_socket: str | None = None
    taints: Sequence[str] = ()
    kubelet_extra_args: Sequence[str] = field(default=(), repr=False)
    patches: StrPath | None = None
    ignore_preflight_errors: Sequence[str] = ()
    skip_phases: Sequence[str] = ()
    data_dir: StrPath | None = None
    owner: str | None = None
    root: StrPath | None = None
    no_start: bool = False
    no_wait: bool = False
    dry_run: bool = False
    force: bool = False
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class AdminOptions:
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


@dataclass(frozen=True, kw_only=True)
class NodeOptions(MemberOptions):
    """Which node a command is about. Without `profile`, the record or the files decide."""

    root: StrPath | None = None
    profile: str | None = None
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class StatusOptions(NodeOptions):
    """The flags of `kubejoin status`."""

    metrics_file: StrPath | None = None


@dataclass(frozen=True, kw_only=True)
class RenewOptions(NodeOptions):
    """The flags of `kubejoin renew`. With `watch`, `timeout` is for each round."""

    force: bool = False
    approve: bool = False
    watch: bool = False
    install_timer: bool = False
    control_plane: bool = False
    ca: bool = False
    dry_run: bool = False
    metrics_file: StrPath | None = None


@dataclass(frozen=True, kw_only=True)
class RepairOptions(NodeOptions, TrustOptions):
    """The flags of `kubejoin repair`."""

    targets: Sequence[str] = field(default=(), repr=False)
    node_name: str | None = None
    node_ips: Sequence[str] = ()
    sans: Sequence[str] = ()
    serving_cert: ServingMode = "auto"
    approve: bool = False
    dry_run: bool = False
    force: bool = False
    control_plane: bool = False
    api_sans: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class LeaveOptions(NodeOptions):
    """The flags of `kubejoin leave`."""

    karmada_config: StrPath | None = None
    karmada_context: str | None = None
    dry_run: bool = False
    control_plane: bool = False
    force: bool = False


@dataclass(frozen=True, kw_only=True)
class CaOptions:
    """The flags of `kubejoin ca`."""

    targets: Sequence[str] = field(repr=False)
    pins: Sequence[str]
    out: StrPath | None = None
    timeout: float | None = None
