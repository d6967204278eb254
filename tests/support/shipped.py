"""Runs a kubejoin other than the checkout's."""

import subprocess

from support.cli import finish

SECONDS = 280  # Emulation on a busy machine is slow.


def run(*argv, env=None):
    """In an empty environment, outside the checkout."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(list(map(str, argv)), env=env or {}, cwd="/", text=True, **pipes)
    return finish(process, seconds=SECONDS)


def assert_joined(cluster, root, name):
    """The cluster authenticates the credentials under `root` as that node."""
    pair = root / "var/lib/kubelet/pki/kubelet-client-current.pem"
    pair = pair.with_name(pair.readlink().name) if pair.is_symlink() else pair
    flags = [f"--server=https://{cluster.endpoint}", f"--client-certificate={pair}", f"--client-key={pair}"]
    flags.append(f"--certificate-authority={root / 'etc/kubernetes/pki/ca.crt'}")
    answer = cluster.kubectl("auth", "whoami", *flags, kubeconfig="/dev/null").stdout
    assert f"system:node:{name}" in answer.split()
