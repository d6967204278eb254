"""What an administrator, or a test, does with a running cluster."""

import json
import subprocess
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from .client import Client, Json
from .conda import Programs
from .errors import LabError, wait_for
from .images import BUSYBOX_IMAGE
from .sandbox import Sandbox, finish
from .tokens import CLUSTER_INFO, KUBEADM_GROUP, SECRETS, new_token, token_secret


class Admin:
    """The half of `ControlPlane` and of `KubeadmCluster` that only talks to the API."""

    admin_kubeconfig: Path
    programs: Programs
    _sandbox: Sandbox
    _client: Client
    _signer_runs = False

    def _accepts_tokens(self) -> bool:
        return True

    def api(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str | None = None,
        check: bool = True,
    ) -> Json:
        """One request as administrator. PATCH is a merge patch by default; plain text comes as `text`."""
        status, text = self._client.request(method, path, body, content_type)
        if check and status >= 400:
            raise LabError(f"{method} {path} answered {status}: {text}")
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        return reply if isinstance(reply, dict) else {"code": status, "text": text}

    def kubectl(
        self,
        *args: str | Path,
        kubeconfig: str | Path | None = None,
        check: bool = True,
        input: str | None = None,
    ) -> subprocess.CompletedProcess[str]:
        argv = [self.programs.kubectl, f"--kubeconfig={kubeconfig or self.admin_kubeconfig}", *args]
        return finish(self._sandbox.popen(argv), check=check, input=input)

    def token(
        self,
        *,
        groups: Sequence[str] = (KUBEADM_GROUP,),
        ttl: timedelta | float | None = timedelta(hours=24),
        usages: Sequence[str] = ("authentication", "signing"),
        signed: bool = True,
    ) -> str:
        """Make a bootstrap token, and wait until it authenticates and cluster-info is signed for it.

        It does not wait for what cannot happen, as with a negative `ttl` or without a signer.
        """
        token = new_token()
        life = timedelta(seconds=ttl) if isinstance(ttl, int | float) else ttl
        self.api("POST", SECRETS, token_secret(token, groups, life, usages))
        if life is not None and life <= timedelta(0):
            return token
        if "authentication" in usages and self._accepts_tokens():
            reviews, review = "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}}
            wait_for(lambda: self.api("POST", reviews, review)["status"].get("authenticated"), "the token")
        if signed and "signing" in usages and self._signer_runs and self._cluster_info():
            signature = f"jws-kubeconfig-{token[:6]}"
            wait_for(lambda: signature in self._cluster_info(), "the signature in cluster-info")
        return token

    def _cluster_info(self) -> Json:
        return dict(self.api("GET", CLUSTER_INFO, check=False).get("data", {}))

    @property
    def csr_path(self) -> str:
        """The collection of CSRs, in the newest API version that this release serves."""
        version = "v1" if self.programs.minor >= 19 else "v1beta1"
        return f"/apis/certificates.k8s.io/{version}/certificatesigningrequests"

    def csrs(self) -> list[Json]:
        return list(self.api("GET", self.csr_path)["items"])

    def approve(self, csr_name: str) -> None:
        self._decide(csr_name, "Approved")

    def deny(self, csr_name: str) -> None:
        self._decide(csr_name, "Denied")

    def _decide(self, csr_name: str, verdict: str) -> None:
        csr = self.api("GET", f"{self.csr_path}/{csr_name}")
        conditions = csr["status"].setdefault("conditions", [])
        if not any(condition["type"] == verdict for condition in conditions):
            conditions.append({"type": verdict, "status": "True", "reason": "Lab", "message": "by the lab"})
            self.api("PUT", f"{self.csr_path}/{csr_name}/approval", csr)

    def wait_ready(self, name: str, timeout: float = 60) -> Json:
        """Wait until a Node is Ready, and return it."""

        def ready() -> Json | None:
            node = self.api("GET", f"/api/v1/nodes/{name}", check=False)
            conditions = node["status"].get("conditions", []) if node["kind"] == "Node" else []
            return node if any((c["type"], c["status"]) == ("Ready", "True") for c in conditions) else None

        return wait_for(ready, f"Node {name} to be Ready", timeout)

    def run_pod(self, name: str, node: str, timeout: float = 60) -> Json:
        """Run a busybox pod in `default` that prints `POD_GREETING`, and return it once it is Running."""
        pods = "/api/v1/namespaces/default/pods"
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        wait_for(lambda: self.api("GET", account, check=False)["kind"] != "Status", "a ServiceAccount")
        spec = {
            "nodeName": node,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": BUSYBOX_IMAGE, "imagePullPolicy": "Never"}],
        }
        pod = self.api("POST", pods, {"metadata": {"name": name}, "spec": spec})

        def running() -> bool:
            pod.update(self.api("GET", f"{pods}/{name}"))
            return bool(pod["status"]["phase"] == "Running")

        try:
            wait_for(running, f"pod {name} to run", timeout)
        except LabError as error:
            raise LabError(f"{error}:\n{self.kubectl('describe', 'pod', name).stdout}") from None
        return pod
