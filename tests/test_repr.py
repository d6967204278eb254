"""No public value shows a secret in its `repr`, which tracebacks, debuggers and test reports print."""

import dataclasses

import pytest

import kubejoin
from kubejoin.run import Run

SECRET = "0123456789abcdef"
TOKEN = f"abcdef.{SECRET}"
# The fields that hold a token or a password, or that a user may give one by mistake.
SECRET_FIELDS = {
    *("token", "token_file", "discovery_token", "tls_bootstrap_token", "targets", "names"),
    *("proxy_server_address", "kubelet_extra_args"),
}


def test_the_report_of_a_new_token(cluster):
    where = {"kubeconfig": cluster.admin_kubeconfig}
    report = kubejoin.create_token(kubejoin.TokenOptions(**where))
    token = report.result["token"]
    assert kubejoin.delete_tokens(kubejoin.DeleteOptions(names=[token], **where)).ok
    assert token in report.to_dict()["result"]["join_command"]
    assert token[7:] not in repr(report) + str(report)


@pytest.mark.parametrize("name", [name for name in kubejoin.__all__ if name.endswith("Options")])
def test_options(name):
    kind = getattr(kubejoin, name)
    given = {
        field.name: TOKEN if field.name in SECRET_FIELDS else "plain" for field in dataclasses.fields(kind)
    }
    assert SECRET not in repr(kind(**given))


def test_findings_and_progress():
    said = []
    Run(1, said.append).say("token", f"Using {TOKEN}", token=TOKEN)
    finding = kubejoin.Finding("token-wrong", "error", TOKEN, (TOKEN,), TOKEN)
    assert len(said) == 1 and SECRET not in repr([finding, *said])
