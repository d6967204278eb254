"""The type checker keeps credentials away from a server that is not verified."""

import os
import re
from pathlib import Path

from mypy import api as mypy

PROGRAM = """\
from kubejoin.enroll.discovery import Trust, discover
from kubejoin.kube.api import Api
from kubejoin.kube.server import Credential, UnverifiedServer
from kubejoin.run import Run

def join(candidate: UnverifiedServer, trust: Trust, token: Credential, run: Run) -> None:
    Api(discover([candidate], trust, run).server, token, run)
    Api(candidate, token, run)
    candidate.trusting(None)
"""


def test_mypy_refuses_an_api_client_for_an_unverified_server(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])  # For the cache that `make lint` fills.
    said, _, code = mypy.run(
        ["--config-file", os.devnull, "--strict", "--follow-imports=silent", "-c", PROGRAM]
    )
    assert code == 1
    assert re.findall(r":(\d+): error: .*\[([a-z-]+)\]", said) == [("8", "arg-type"), ("9", "arg-type")]
    assert 'incompatible type "UnverifiedServer"; expected "Server"' in said
