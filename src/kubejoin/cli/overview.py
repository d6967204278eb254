"""The text of `kubejoin --help`. Each summary is the first sentence of that command's own help."""

_TASKS = {
    "Join a cluster": {
        "join": "Join this machine to a cluster.",
        "register": "Register a member cluster with Karmada, in pull mode.",
        "leave": "Undo this machine's join, and restore its earlier files.",
    },
    "Keep a node's certificates valid": {
        "status": "Show this node's certificates, and whether it works.",
        "renew": "Renew certificates that are past 70% of their lifetime.",
        "repair": "Repair this node's certificates, whichever tool joined it.",
    },
    "Find the cause of a failure": {
        "doctor": "Diagnose this machine, a join, a cluster or a log.",
        "explain": "Say what a cause means and how to fix it.",
    },
    "Administer a cluster": {
        "cluster": "Prepare a cluster for joins, and remove nodes from it.",
        "token": "Create, list and delete bootstrap tokens.",
        "binding": "Manage the names and IP addresses that each node may claim.",
        "approver": "Run or deploy the approver of kubelets' CSRs.",
    },
    "Other commands": {
        "ca": "Fetch a cluster's CA and verify it by its pin.",
        "pin": "Print a CA's pin, which is kubeadm's CA cert hash.",
        "demo": "Start a real control plane here and join a node to it.",
        "completion": "Print the completion script for a shell.",
    },
}
COMMANDS = {name: summary for commands in _TASKS.values() for name, summary in commands.items()}

_HEAD = """\
Usage: kubejoin [OPTIONS] COMMAND [ARGS]...

  Join machines to a Kubernetes cluster, keep their certificates valid, and
  find the cause when that fails.

  To join, paste the line that `kubeadm token create --print-join-command`
  printed, with kubejoin as its first word. If something is wrong with a
  machine, run `kubejoin doctor` on it."""
_TAIL = """\
Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit.

`kubejoin COMMAND --help` lists a command's flags."""


def overview() -> str:
    tasks = (
        "\n".join([f"{task}:", *(f"  {name:<12}{summary}" for name, summary in commands.items())])
        for task, commands in _TASKS.items()
    )
    return "\n\n".join([_HEAD, *tasks, _TAIL])
