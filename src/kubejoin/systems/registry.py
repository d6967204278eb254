"""Chooses among the systems: by a target's form, by name, or by what is on the machine.

What only MicroK8s or Windows needs is imported when it is chosen, since imports are most of a join's time.
"""

from collections.abc import Sequence

from kubejoin.enroll import inputs
from kubejoin.enroll.base import Issuer
from kubejoin.findings import Failure, unsupported
from kubejoin.host.root import Root
from kubejoin.kube.inputs import listed
from kubejoin.kube.server import Server
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.ledger import Ledger
from kubejoin.lifecycle.membership import other_profile
from kubejoin.lifecycle.profile import Profile
from kubejoin.lifecycle.record import Record
from kubejoin.options import JoinOptions, TrustOptions
from kubejoin.systems.k3s.distribution import DISTRIBUTIONS
from kubejoin.systems.krustlet import KrustletProfile
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.microk8s.target import is_agent_target
from kubejoin.systems.puppet import PuppetProfile
from kubejoin.systems.unmanaged import UNMANAGED, is_a_supervisors

PROFILES = ("kubelet", "microk8s", "windows", "puppet", "krustlet")
DEFAULT = KubeletProfile
BESIDE_A_KUBELET = (KrustletProfile.name,)


def ledger_name(profile: str | None) -> str | None:
    """The kinds of kubelet replace each other, and share the ledger that has no name."""
    return profile if profile in BESIDE_A_KUBELET else None


def ledger_of(root: Root, profile: str | None) -> Ledger:
    return Ledger(root, ledger_name(profile), BESIDE_A_KUBELET)


def profile_named(name: str) -> type[Profile]:
    if name not in PROFILES:
        raise unsupported(f"--profile {name}", fix=f"Choose one of {', '.join([*PROFILES, *DISTRIBUTIONS])}.")
    if name == "microk8s":
        from kubejoin.systems.microk8s.profile import MicroK8sProfile

        return MicroK8sProfile
    if name == "windows":
        from kubejoin.systems.windows.profile import WindowsProfile

        return WindowsProfile
    return next(kind for kind in (KubeletProfile, PuppetProfile, KrustletProfile) if kind.name == name)


def profile_to_join(options: JoinOptions) -> type[Profile]:
    """The one that was asked for. The target's form chooses the default."""
    for_microk8s = any(map(is_agent_target, listed(options.targets)))
    kind = profile_named(options.profile or ("microk8s" if for_microk8s else DEFAULT.name))
    if kind.name == "microk8s":
        from kubejoin.systems.microk8s import inputs as microk8s

        microk8s.check_worker(has_target=for_microk8s, as_worker=options.worker)
    return kind


def profile_found(root: Root, record: Record | None, name: str | None) -> Profile:
    """The record's profile, or else the one called `name`, or else the kind of kubelet that is there."""
    if record and record.profile not in PROFILES:
        raise Failure(other_profile(record, "any that this kubejoin has"))
    if record:
        return profile_named(record.profile)(root, record.profile_options, KubeletSettings())
    return profile_named(name)(root, {}, KubeletSettings()) if name else _kubelet_present(root)


def has_own_kubelet(root: Root) -> bool:
    """Whether the machine has a record, or a kubelet, of a kind that kubejoin looks after."""
    if ledger_of(root, None).load():
        return True
    profile = _kubelet_present(root)
    # The default profile follows a running kubelet, which may be a supervisor's with a data folder of its own.
    return profile.name in PROFILES and profile.is_present() and not is_a_supervisors(profile.kubeconfig)


def has_a_kubelets_service(root: Root) -> bool:
    """Whether the machine has the service of a kubelet that kubejoin can join, joined or not."""
    from kubejoin.systems.footprints import FOOTPRINTS, has_unit  # An ordinary join has no use for it.

    kinds = (FOOTPRINTS[name] for name in PROFILES if name not in BESIDE_A_KUBELET)
    return any(has_unit(root, unit) for kind in kinds for unit in kind.units)


def _kubelet_present(root: Root) -> Profile:
    kinds: list[type[Profile]] = [*map(profile_named, PROFILES), *UNMANAGED]
    default, *others = (kind(root, {}, KubeletSettings()) for kind in kinds if not kind.runs_beside_a_kubelet)
    present = [profile for profile in others if profile.is_present()]
    if not default.is_present():
        return next(iter(present), default)
    # The default follows any kubelet's command line, so it finds the other systems' kubelets too.
    own = default.kubeconfig.resolve()
    return next((profile for profile in present if profile.kubeconfig.resolve() == own), default)


def read_issuer(
    targets: Sequence[str], options: TrustOptions, profile: Profile, known: Server | None = None
) -> Issuer:
    """`known` is the server of a node that has joined. It supplies whatever is not given."""
    inputs.refuse_stray_words(targets)
    if any(map(is_agent_target, targets)):
        from kubejoin.systems.microk8s import inputs as microk8s

        needs_proxy = profile.name == "microk8s"
        issuer = microk8s.read_issuer(targets, options, known, profile.root, needs_proxy=needs_proxy)
    else:
        issuer = inputs.read_issuer(targets, options, known, advice=profile.advice.control_plane)
    if not profile.dials_directly:
        return issuer
    from kubejoin.systems.direct import direct

    chosen = inputs.read_server(options.server) if isinstance(options, JoinOptions) else None
    return direct(issuer, None if chosen == "advertised" else chosen)
