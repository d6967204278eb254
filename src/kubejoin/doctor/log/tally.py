"""What a log has shown so far. It keeps one record for each sign, so its size does not grow with the log."""

from dataclasses import dataclass

from kubejoin.doctor.log.meaning import Event, Meaning, Verified, meaning_of
from kubejoin.doctor.log.signs import FAULT, Recovery, Sighting, Sign
from kubejoin.findings import Cause

_REMEMBERED = 1000
_MOST_SIGNS = 500
# The more particular comes first: RKE2 prints "k3s", and Karmada prints what kubeadm does.
_DISTRIBUTIONS = {
    "krustlet": ("krustlet", "kubelet::", "ErrorResponse {"),
    "karmada": ("karmada", " register.go:"),
    "microk8s": ("microk8s", "Contacting cluster at", "<master_IP>", ":16443"),
    "rke2": ("rke2",),
    "k3s": ("k3s", "127.0.0.1:6444"),
    "puppet": ("/Stage[main]",),
    "windows": ("C:\\", "c:\\", "connectex:"),
    "kubeadm": ("kubeadm", "[preflight]", "[discovery]"),
}
_JOINERS = (
    "kubelet",
    "Kubelet",
    "k0s",
    "talos",
    "edgecore",
    "keadm",
    "nodeadm",
    "ignition[",
    "k8sd",
    "-system-agent",
    "MicroK8s",
    "K3S_",
    "RKE2",
    "error execution phase",
    "execute with --v=5",
    "discovery-token",
    "discovery.bootstrapToken",
)
# A node registers whatever the state of its own port.
_OUTLAST_JOINING = (
    "serving-",
    "kubelet-api",
    "kubelet-port",
    "csr-",
    "node-ip",
    Cause.NODE_NAME_UNRESOLVABLE,
)
_ELSEWHERE = Sign(
    "Discovery worked at one address, and the client then went to another that it cannot reach.",
    (Cause.ADVERTISED_ADDRESS_UNREACHABLE,),
    FAULT + 17,
    explains=(Cause.API_SERVER_DOWN, Cause.API_PORT_BLOCKED, Cause.ENDPOINT_DNS_FAILURE),
)
_BEFORE_DISCOVERY = (
    "token-expired-or-unknown token-not-signed token-wrong ca-pin-mismatch cluster-info-missing "
    "anonymous-access-denied api-port-blocked api-server-down endpoint-wrong endpoint-dns-failure "
    "proxy-misconfigured mtu-blackhole"
)
_DISCOVERED = Recovery(
    frozenset(_BEFORE_DISCOVERY.split()),
    # The same proxy may yet fail the address that cluster-info gives.
    spares=("[WARNING HTTPProxy]",),
)


@dataclass
class Seen:
    """The last record with a sign, and how many had it."""

    sighting: Sighting
    number: int
    text: str
    count: int


class Tally:
    def __init__(self) -> None:
        self.seen: dict[tuple[Sign, bool], Seen] = {}
        self.joined = False
        self.registered = False  # An agent said so, whose log goes on, and not only a command.
        self.verified: tuple[str, int, str] | None = None
        self._named: set[str] = set()
        self._meanings: dict[str, Meaning] = {}

    @property
    def distribution(self) -> str | None:
        return next((name for name in _DISTRIBUTIONS if name in self._named), None)

    @property
    def about_joining(self) -> bool:
        return bool(self._named - {"windows", "puppet"})

    def skim(self, block: str) -> str:
        """Note which programs a block names, and pass it on."""
        for name, marks in (*_DISTRIBUTIONS.items(), ("other", _JOINERS)):
            if name not in self._named and any(mark in block for mark in marks):
                self._named.add(name)
        return block

    def add(self, number: int, text: str, start: int) -> None:
        body = text[start:]
        if body not in self._meanings:
            if len(self._meanings) >= _REMEMBERED:
                self._meanings.clear()
            self._meanings[body] = meaning_of(body)
        meaning = self._meanings[body]
        if isinstance(meaning, Sighting):
            self._keep(meaning, number, text)
        elif isinstance(meaning, Recovery):
            self._forget(meaning)
        elif isinstance(meaning, Verified):
            self._forget(_DISCOVERED)
            self.verified = (meaning.address, number, text)
        elif isinstance(meaning, Event):
            self.joined = True
            self.registered |= meaning is Event.REGISTERED
            self.seen = {k: v for k, v in self.seen.items() if k[0].causes[0].startswith(_OUTLAST_JOINING)}

    def _forget(self, recovery: Recovery) -> None:
        self.seen = {k: v for k, v in self.seen.items() if not recovery.ends(k[0], v.text)}

    def _keep(self, sighting: Sighting, number: int, text: str) -> None:
        if self.verified and sighting.address and sighting.sign.causes[0] in _ELSEWHERE.explains:
            given = self.verified[0]
            if sighting.address not in (given, f"{given}:443"):
                sighting = sighting._replace(sign=_ELSEWHERE)
        key = (sighting.sign, sighting.vague)
        before = self.seen.get(key)
        if before or len(self.seen) < _MOST_SIGNS:
            self.seen[key] = Seen(sighting, number, text, before.count + 1 if before else 1)
