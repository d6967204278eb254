"""A lab worker with a real kubelet, as its operator sees it."""

from kubejoin.lab import POD_GREETING, wait_for
from support.agreement import approver
from support.cli import files_under, kubejoin, trusting


class RealNode:
    def __init__(self, cluster, worker):
        self.cluster, self.worker, self.name, self.token = cluster, worker, worker.name, cluster.token()
        self.line = ["join", cluster.node_endpoint, *trusting(cluster, self.token)]
        self.join_line = [*self.line, "--serving-cert=always"]
        self._has_pod = False

    def run(self, *words):
        return kubejoin(*words, on=self.worker)

    def approved(self, *words):
        """Run kubejoin while an administrator approves the node's serving CSRs."""
        with approver(self.cluster, self.name):
            return self.run(*words)

    def execute(self, program, *words):
        if program == "kubejoin":
            return self.run(*words).succeeded()
        return self.worker.run(program, *words, check=True)

    def join(self, *flags):
        return self.approved(*self.join_line, *flags).succeeded()

    def join_with_kubeadm(self):
        self.execute("kubeadm", *self.line)
        self.cluster.wait_ready(self.name)

    def restart_with(self, flags):
        self.worker.write("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={flags}\n")
        self.execute("systemctl", "restart", "kubelet")

    def files(self):
        """kubejoin's files, and those of the kubelet's that it may write."""
        folders = ("/etc/kubernetes", "/var/lib/kubelet/pki", "/var/lib/kubejoin")
        found = {folder: files_under(self.worker.path(folder)) for folder in folders}
        settings = [
            self.worker.path(f"/var/lib/kubelet/{name}") for name in ("config.yaml", "kubeadm-flags.env")
        ]
        return found | {path.name: path.read_bytes() for path in settings if path.exists()}

    def flags(self):
        """Those of the running kubelet."""
        pid = self.execute("systemctl", "show", "kubelet", "--property=MainPID", "--value").stdout.strip()
        return self.execute("cat", f"/proc/{pid}/cmdline").stdout.split("\0")

    def object(self):
        return self.cluster.api("GET", f"/api/v1/nodes/{self.name}")

    def addresses(self):
        return [
            each["address"] for each in self.object()["status"]["addresses"] if each["type"] == "InternalIP"
        ]

    def check_logs(self):
        if not self._has_pod:
            self.cluster.run_pod(self.name, self.name)
            self._has_pod = True
        wait_for(
            lambda: POD_GREETING in self.cluster.kubectl("logs", self.name, check=False).stdout, "logs", 60
        )
