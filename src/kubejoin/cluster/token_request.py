"""Checks the flags of `token create`, and spells the join command. Nothing here contacts anything."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kubejoin.admin_options import TokenOptions, UsualTtl
from kubejoin.cluster.binding import SERIAL_PREFIX, Binding
from kubejoin.cluster.claims import read_claim
from kubejoin.cluster.pool import MOST_NODES, USUAL_NODES, PoolToken, is_pool_group, name_pattern
from kubejoin.cluster.token_secret import BOOTSTRAPPERS, GROUP, PLAIN_GROUP, USAGES
from kubejoin.findings import Malformed, as_input, bad_input, command
from kubejoin.frozen import frozen
from kubejoin.kube.admission import BOUND_GROUP, RECOVERY_GROUP
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed, read_endpoint, read_networks
from kubejoin.options import StrPath
from kubejoin.pki.certificate_key import CertificateKey
from kubejoin.pki.names import SubjectAltNames, parse_node_name
from kubejoin.pki.token import BootstrapToken

_LONGEST_TTL = 2**63 / 1e9
CONTROL_PLANE_TTL = 2 * 3600.0  # As long as kubeadm keeps its own upload.


@frozen
class TokenRequest:
    """The checked flags of `token create`."""

    token: BootstrapToken
    usages: tuple[str, ...]
    groups: tuple[str, ...]
    endpoint: Endpoint | None
    file: Path | None
    binding: Binding | None
    ttl: float
    verb: str = "join"
    key: CertificateKey | None = None
    """Set for a control-plane token."""
    pool: PoolToken | None = None

    @property
    def needs_the_approver(self) -> bool:
        return bool(self.binding or self.pool)

    def for_members(self, group: str) -> "TokenRequest":
        """The same for a control plane of member clusters, whose tokens are in `group` unless others are named."""
        return replace(
            self, verb="register", groups=(group,) if self.groups == (PLAIN_GROUP,) else self.groups
        )

    def join_command(self, endpoint: Endpoint, pins: Sequence[str]) -> str:
        words: list[object] = ["kubejoin", self.verb]
        if self.file:
            words += ["--discovery-file", self.file]
        else:
            words += [endpoint.url if endpoint.prefix else endpoint, "--token", self.token.reveal()]
            words += [word for pin in pins for word in ("--discovery-token-ca-cert-hash", pin)]
        if self.binding:
            # A kubelet takes one address of each family; the certificate has room for the rest.
            ips = self.binding.listed.ips
            own = SubjectAltNames.of(next(ip for ip in ips if ip.version == each.version) for each in ips)
            words += ["--node-name", self.binding.node, "--node-ip", ",".join(own.texts())]
            words += [word for name in (self.binding.listed - own).texts() for word in ("--san", name)]
        words += ["--control-plane", "--certificate-key", self.key.reveal()] if self.key else []
        return command(*words)


def read_token_request(options: TokenOptions) -> TokenRequest:
    """Check the flags of `token create`, and generate the token if none is given."""
    with as_input("The token", fix="Leave it out, or use one from `kubejoin token generate`."):
        token = BootstrapToken.generate() if options.token is None else BootstrapToken.parse(options.token)
    if not (options.ttl == 0 or 1 <= options.ttl <= _LONGEST_TTL):
        raise bad_input("--ttl is out of range.", fix="Give 1s or more, or 0 for a token that never expires.")
    if options.control_plane and (options.node is None or not options.ttl):
        summary = "A control-plane token is for one host, and for two hours at most."
        raise bad_input(summary, fix="Add --node NAME --ip IP, and leave out --ttl 0.")
    pool, binding = _pool(options, token), _binding(options, token)
    usages = _usages(options, bound=bool(binding or pool))
    own_groups = (BOUND_GROUP, SERIAL_PREFIX + binding.serial) if binding else pool.groups if pool else ()
    ttl = 0 if pool and isinstance(options.ttl, UsualTtl) else options.ttl
    return TokenRequest(
        token=token,
        usages=usages,
        groups=_groups(options, usages, own_groups),
        endpoint=None if options.endpoint is None else read_endpoint(options.endpoint, "--endpoint"),
        file=None if options.discovery_file is None else _file(options.discovery_file),
        binding=binding,
        ttl=min(ttl, CONTROL_PLANE_TTL) if options.control_plane else ttl,
        key=CertificateKey.generate() if options.control_plane else None,
        pool=pool,
    )


def _pool(options: TokenOptions, token: BootstrapToken) -> PoolToken | None:
    if options.pool is None:
        if options.allow_name is not None or options.allow_cidrs or options.max_nodes is not None:
            raise bad_input(
                "--allow-name, --allow-cidr and --max-nodes are for a pool.", fix="Add --pool NAME."
            )
        return None
    if options.node is not None or options.ips or options.dns or options.replace:
        summary = "A pool's machines bring their own names and addresses."
        raise bad_input(summary, fix="Leave out --node, --ip, --dns and --replace, or else --pool.")
    with as_input("--pool", fix="Choose a name of up to 63 letters, digits, hyphens and dots."):
        name = parse_node_name(options.pool)
    networks = tuple(dict.fromkeys(read_networks(options.allow_cidrs, "--allow-cidr")))
    if options.allow_name is None or not networks:
        fix = "Add both, as in: --allow-name 'worker-[0-9]+' --allow-cidr 10.0.1.0/24"
        raise bad_input("A pool needs --allow-name and --allow-cidr.", fix=fix)
    fix = "Give a regular expression in Go's syntax for the whole of the machines' names, such as 'worker-[0-9]+'."
    with as_input("--allow-name", fix=fix):
        if options.allow_name.endswith("-*"):
            raise Malformed(
                "it ends like a shell wildcard, but in a regular expression -* matches only hyphens"
            )
        name_pattern(options.allow_name)
    most = USUAL_NODES if options.max_nodes is None else options.max_nodes
    if not 1 <= most <= MOST_NODES:
        raise bad_input("--max-nodes is out of range.", fix=f"Give 1 to {MOST_NODES}.")
    return PoolToken(name, token.id, secrets.token_hex(8), options.allow_name, networks, most)


def _binding(options: TokenOptions, token: BootstrapToken) -> Binding | None:
    if options.node is not None:
        claim = read_claim(options.node, options.ips, options.dns)
        return replace(claim, token_id=token.id, replace=options.replace, serial=secrets.token_hex(8))
    if options.ips or options.dns or options.replace:
        raise bad_input("--ip, --dns and --replace are for a bound token.", fix="Add --node NAME.")
    return None


def _usages(options: TokenOptions, *, bound: bool) -> tuple[str, ...]:
    usages = tuple(dict.fromkeys(listed(options.usages)))
    if not usages or not set(usages) <= set(USAGES):
        raise bad_input("--usages is empty or unknown.", fix="Give signing, authentication or both.")
    if bound and "authentication" not in usages:
        raise bad_input(
            "A bound token or a pool token needs the authentication usage.",
            fix="Add authentication to --usages.",
        )
    return usages


def _groups(options: TokenOptions, usages: Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    groups = listed(options.groups)
    if wrong := [group for group in groups if not GROUP.fullmatch(group)]:
        fix = f"Start each with {BOOTSTRAPPERS}: and go on with small letters, digits, colons and hyphens."
        raise bad_input(f"--groups: a token cannot be in {wrong[0]!r}.", fix=fix)
    if BOUND_GROUP in groups and BOUND_GROUP not in own:
        raise bad_input(f"{BOUND_GROUP} is for bound tokens.", fix="Use --node NAME --ip IP instead.")
    if any(group.startswith(SERIAL_PREFIX) for group in groups):
        raise bad_input(
            f"Each group under {SERIAL_PREFIX} is reserved for one bound token.", fix="Choose another."
        )
    if kept := [group for group in groups if is_pool_group(group) or group == RECOVERY_GROUP]:
        raise bad_input(f"kubejoin itself puts tokens in {kept[0]}.", fix="Choose another group.")
    if "authentication" not in usages:
        if groups:
            raise bad_input("Only a token that authenticates has groups.", fix="Leave out --groups.")
        return ()
    return tuple(dict.fromkeys([*own, *groups] or [PLAIN_GROUP]))


def _file(name: StrPath) -> Path:
    path = Path(name)
    if not str(name).isprintable() or str(name) in ("", "-") or (path.exists() and not path.is_file()):
        raise bad_input("--discovery-file does not name a regular file.", fix="Name the file to write.")
    return path
