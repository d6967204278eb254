"""Every system's advice, for a command that learns its system from a log or from a control plane."""

from kubejoin.findings.advice import SystemAdvice
from kubejoin.findings.platforms import LINUX
from kubejoin.systems import puppet_advice
from kubejoin.systems.kubeadm import advice as kubeadm
from kubejoin.systems.microk8s import advice as microk8s
from kubejoin.systems.windows import advice as windows

_BY_DISTRIBUTION = {
    "kubeadm": kubeadm.ADVICE,
    "microk8s": microk8s.ADVICE,
    "puppet": puppet_advice.ADVICE,
    "windows": windows.ADVICE,
}


def advice_of(distribution: str | None) -> SystemAdvice:
    """`distribution` is a key of the catalogue's. A node of any other is taken to run Linux."""
    return _BY_DISTRIBUTION.get(distribution or "", SystemAdvice(LINUX))
