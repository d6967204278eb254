"""Imports are most of a join's time, so a plain join must not load what only other commands and systems need."""

import re
import subprocess
import sys

from support.cli import new_name, trusting

NEVER = r"kubejoin\.(doctor|approver|admin_options|systems\.(karmada|\w+s\.profile))|urllib3|jsonpatch"
NOT_BEFORE_THE_CERTIFICATE = r"bs4|logging"


def test_a_plain_join_loads_only_what_it_needs(cluster, tmp_path):
    line = ["join", cluster.endpoint, *trusting(cluster), f"--root={tmp_path}", f"--node-name={new_name()}"]
    argv = [sys.executable, "-X", "importtime", "-m", "kubejoin", *line, "--serving-cert=never"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    before, wrote, _ = done.stderr.partition("Asked for a client certificate")
    assert wrote and "kubejoin.lifecycle.engine" in before
    assert not re.search(rf"\| +({NEVER})\b", done.stderr)
    assert not re.search(rf"\| +({NOT_BEFORE_THE_CERTIFICATE})\b", before)
