"""A join as cloud-init user data."""

import shlex

from kubejoin.formats import documents

_SECRET_FILE = "/run/kubejoin-secret"
_KEY_FILE = "/run/kubejoin-certificate-key"


def cloud_config(join_command: str, discovery_file: str | None) -> str:
    """Each secret goes into a private file in memory: a `runcmd` line shows in logs and process lists."""
    words = shlex.split(join_command)
    at = words.index("--discovery-file" if discovery_file else "--token")
    files, environment = {_SECRET_FILE: discovery_file or f"{words[at + 1]}\n"}, ""
    words[at : at + 2] = ["--discovery-file" if discovery_file else "--token-file", _SECRET_FILE]
    if "--certificate-key" in words:
        at = words.index("--certificate-key")
        files[_KEY_FILE], environment = words[at + 1], f'KUBEJOIN_CERTIFICATE_KEY="$(cat {_KEY_FILE})" '
        del words[at : at + 2]
    # cloud-init judges the whole script by its last status, so that one must be the join's.
    script = f'{environment}"$@"; status=$?; rm -f {" ".join(files)}; exit $status'
    return "#cloud-config\n" + documents.dump(
        {
            "write_files": [
                {"path": path, "permissions": "0600", "content": content} for path, content in files.items()
            ],
            "runcmd": [["sh", "-c", script, "sh", *words]],
        }
    )
