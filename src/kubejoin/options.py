"""What a caller asks of a node's commands. Values are given as on the command line, and checked when a command runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Literal

StrPath = str | PathLike[str]
ServingMode = Literal["auto", "always", "never"]


class Options:
    """The base of every command's options. A string given for a list is one item, not a list of characters."""

    def __post_init__(self: Any) -> None:
        for each in fields(self):
            if each.type == Sequence[str] and isinstance(value := getattr(self, each.name), str):
                object.__setattr__(self, each.name, (value,) if value else ())


@dataclass(frozen=True, kw_only=True)
class TrustOptions(Options):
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
class MemberOptions(Options):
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
class CaOptions(Options):
    """The flags of `kubejoin ca`."""

    targets: Sequence[str] = field(repr=False)
    pins: Sequence[str]
    out: StrPath | None = None
    timeout: float | None = None
