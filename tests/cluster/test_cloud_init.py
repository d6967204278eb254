"""The user data that `token create --cloud-init` prints, run by a shell."""

import subprocess
from pathlib import Path

import yaml

from kubejoin.cluster.cloud_init import cloud_config

TOKEN, KEY = "abcdef.0123456789abcdef", "5a" * 32


def test_a_control_planes_key_is_on_no_command_line(tmp_path):
    line = f"kubejoin join 192.0.2.1:6443 --token {TOKEN} --control-plane --certificate-key {KEY}"
    config = yaml.safe_load(cloud_config(line, None).replace("/run/", f"{tmp_path}/"))
    [argv], secrets = config["runcmd"], config["write_files"]
    assert not any(secret in word for word in argv for secret in (TOKEN, KEY))
    for file in secrets:
        assert file["permissions"] == "0600"
        Path(file["path"]).write_text(file["content"])

    program = tmp_path / "kubejoin"  # It shows what the join is given, and fails.
    program.write_text('#!/bin/sh\necho "$KUBEJOIN_CERTIFICATE_KEY" "$(cat "$4")" "$5" $#; exit 3\n')
    program.chmod(0o700)
    done = subprocess.run(argv, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (3, [KEY, TOKEN, "--control-plane", "5"])
    assert list(tmp_path.iterdir()) == [program]
