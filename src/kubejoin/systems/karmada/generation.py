"""Karmada 1.12 changed who an agent is. A CSR of the wrong generation is never refused; it only waits."""

from kubejoin.frozen import frozen
from kubejoin.kube import csr as csr_api
from kubejoin.pki.names import NODE_USER_PREFIX, NODES_GROUP
from kubejoin.pki.request import Subject

NEW_TOKEN_COMMAND = "karmadactl token create --print-register-command"
GENERATOR = "rbac-generator"
"""The agent of this name may do anything on the control plane."""


@frozen
class Generation:
    """`subresource` is the right that gets a token's CSR approved. `own_rights`: each agent has its roles."""

    releases: str
    signer: str
    user_prefix: str
    group: str
    subresource: str
    approver: str
    own_rights: bool
    image: str

    def subject(self, cluster: str) -> Subject:
        return Subject(self.user_prefix + cluster, (self.group,))


CURRENT = Generation(
    releases="1.12 or later",
    signer="kubernetes.io/kube-apiserver-client",
    user_prefix="system:karmada:agent:",
    group="system:karmada:agents",
    subresource="clusteragent",
    approver="karmada-controller-manager, with its agentcsrapproving controller,",
    own_rights=True,
    image="docker.io/karmada/karmada-agent:v1.18.2",
)
EARLY = Generation(
    releases="1.3 to 1.11",
    signer=csr_api.CLIENT_SIGNER,
    user_prefix=NODE_USER_PREFIX,
    group=NODES_GROUP,
    subresource="nodeclient",
    approver="Karmada's kube-controller-manager",
    own_rights=False,
    image="docker.io/karmada/karmada-agent:v1.11.0",
)
GENERATIONS = (CURRENT, EARLY)  # An upgraded control plane may grant both, so the newer comes first.


def of_user(user: str) -> Generation | None:
    return next((each for each in GENERATIONS if user.startswith(each.user_prefix)), None)
