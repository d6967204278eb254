"""Chooses among the systems: by a target's form, by name, or by what is on the machine."""

from collections.abc import Sequence

from kubejoin.enroll import inputs
from kubejoin.enroll.base import Issuer
from kubejoin.findings import unsupported
from kubejoin.host.root import Root
from kubejoin.kube.inputs import listed
from kubejoin.kube.server import Server
from kubejoin.kubelet.settings import KubeletSettings
from kubejoin.lifecycle.profile import Profile
from kubejoin.options import JoinOptions, TrustOptions
from kubejoin.systems.krustlet import KrustletProfile
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.microk8s import inputs as microk8s
from kubejoin.systems.microk8s.profile import MicroK8sProfile
from kubejoin.systems.microk8s.target import is_agent_target
from kubejoin.systems.puppet import PuppetProfile
from kubejoin.systems.unmanaged import UNMANAGED
from kubejoin.systems.windows.profile import WindowsProfile

PROFILES: dict[str, type[Profile]] = {
    profile.name: profile
    for profile in (KubeletProfile, MicroK8sProfile, WindowsProfile, PuppetProfile, KrustletProfile)
}


def profile_named(name: str) -> type[Profile]:
    if name not in PROFILES:
        raise unsupported(f"--profile {name}", fix=f"Choose one of {', '.join(PROFILES)}.")
    return PROFILES[name]


def profile_to_join(options: JoinOptions) -> type[Profile]:
    """The one that was asked for. The target's form chooses the default."""
    for_microk8s = any(map(is_agent_target, listed(options.targets)))
    kind = profile_named(options.profile or (MicroK8sProfile if for_microk8s else KubeletProfile).name)
    if kind is MicroK8sProfile:
        microk8s.check_worker(has_target=for_microk8s, as_worker=options.worker)
    return kind


def profile_present(root: Root) -> Profile:
    """The kind of node that the machine looks like, where there is no record to say."""
    kinds: list[type[Profile]] = [*PROFILES.values(), *UNMANAGED]
    default, *others = (kind(root, {}, KubeletSettings()) for kind in kinds)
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
        needs_proxy = isinstance(profile, MicroK8sProfile)
        return microk8s.read_issuer(targets, options, known, profile.root, needs_proxy=needs_proxy)
    return inputs.read_issuer(targets, options, known)
