"""Where each agent wants its credentials, and how it starts."""

from kubejoin.lifecycle.profile import Profile
from kubejoin.systems.krustlet import KrustletProfile
from kubejoin.systems.kubeadm.profile import KubeletProfile
from kubejoin.systems.microk8s.profile import MicroK8sProfile
from kubejoin.systems.puppet import PuppetProfile
from kubejoin.systems.windows.profile import WindowsProfile

PROFILES: dict[str, type[Profile]] = {
    profile.name: profile
    for profile in (
        KubeletProfile,
        MicroK8sProfile,
        WindowsProfile,
        PuppetProfile,
        KrustletProfile,
    )
}
