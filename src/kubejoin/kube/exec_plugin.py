"""Runs the credential plug-in that an administrator's kubeconfig names."""

import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import field
from datetime import datetime
from functools import cache

from kubejoin.findings import Cause, Failure, Json, Malformed, error
from kubejoin.formats import documents
from kubejoin.formats.fields import Fields
from kubejoin.frozen import frozen
from kubejoin.host.programs import inherited
from kubejoin.kube.kubeconfig import Entry, bearer, cluster_fields
from kubejoin.kube.kuberc import read_policy
from kubejoin.kube.server import Credential, Server
from kubejoin.pki.certificate import load_bundle
from kubejoin.pki.keys import KeyPair, PrivateKey

_GROUP = "client.authentication.k8s.io"
_VERSIONS = (f"{_GROUP}/v1", f"{_GROUP}/v1beta1")
_LONGEST_RUN = 300.0  # Long enough for a person to log in through a browser.


@frozen
class Plugin:
    argv: tuple[str, ...] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    version: str
    mode: str
    hint: str
    cluster: Json | None = field(repr=False)

    @classmethod
    def of(cls, user: Entry, cluster: Entry, server: Server) -> "Plugin":
        fields = user.fields.child("exec")
        program, version = fields.text("command"), fields.text("apiVersion")
        if not program:
            raise Malformed("user.exec.command is empty")
        if version not in _VERSIONS:
            raise Malformed(f"user.exec.apiVersion must be {' or '.join(_VERSIONS)}")
        mode = fields.text("interactiveMode") or ("IfAvailable" if version.endswith("beta1") else "")
        if mode not in ("Never", "IfAvailable", "Always"):
            raise Malformed("user.exec.interactiveMode must be Never, IfAvailable or Always")
        if os.sep in program and user.locate:
            program = str(user.locate(program))
        return cls(
            argv=(os.path.normpath(program), *fields.texts("args")),
            environment={_variable(item.text("name")): item.text("value") for item in fields.children("env")},
            version=version,
            mode=mode,
            hint=fields.text("installHint"),
            cluster=_described(cluster, server) if fields.flag("provideClusterInfo") else None,
        )

    def obtain(self, seconds: float) -> tuple[Credential, float]:
        """A credential, and the Unix time at which it expires."""
        program = self._allowed_program()
        interactive = self.mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if self.mode == "Always" and not interactive:
            raise self._failure("needs a terminal", fix="Run the command in a terminal.")
        spec = {"interactive": interactive} | ({"cluster": self.cluster} if self.cluster else {})
        question = json.dumps({"apiVersion": self.version, "kind": "ExecCredential", "spec": spec})
        try:
            # Standard error is left to the plug-in, as kubectl leaves it: log-in prompts go there.
            done = subprocess.run(
                (program, *self.argv[1:]),
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env=inherited() | self.environment | {"KUBERNETES_EXEC_INFO": question},
                timeout=min(seconds, _LONGEST_RUN),
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self._failure("did not end in time") from None
        except (OSError, ValueError) as problem:
            raise self._unrunnable(problem.strerror if isinstance(problem, OSError) else problem) from None
        if done.returncode:
            raise self._failure(f"ended with status {done.returncode}")
        try:
            return parse_answer(done.stdout, self.version)
        except Malformed as problem:
            raise self._failure(f"gave no usable credential: {problem}") from None

    def _allowed_program(self) -> str:
        """The policy is read for each run, so that a command that runs for months follows it."""
        policy, file = read_policy(os.environ)
        command = self.argv[0]
        find = cache(find_program)  # What runs is what the policy was asked about.
        if not policy.allows(command, find):
            change = (
                "add it to credentialPluginAllowlist" if policy.allowed else "change credentialPluginPolicy"
            )
            rule = "is not on the allowlist" if policy.allowed else "may not run: the policy is DenyAll"
            fix = f"Use a kubeconfig without a plug-in. Or, if you trust this one, {change} in that file."
            raise self._failure(f"{rule} in {file}", fix=fix)
        if (program := find(command)) is None:
            raise self._unrunnable("it is not in any absolute directory of PATH")
        return program

    def _unrunnable(self, reason: object) -> Failure:
        fix = self.hint or f"Install {self.argv[0]}, or correct user.exec in the kubeconfig."
        return self._failure(f"cannot be run: {reason}", fix=fix)

    def _failure(self, what: str, fix: str = "") -> Failure:
        summary = f"The kubeconfig's credential plug-in {self.argv[0]} {what}."
        fix = fix or f"Log in again with {self.argv[0]}; `kubectl get --raw /version` runs it the same way."
        return Failure(error(Cause.CREDENTIAL_PLUGIN_FAILED, summary, fix=fix))


def find_program(command: str) -> str | None:
    """A bare name is looked up as kubectl does: in this process's PATH, and never in the current directory."""
    if os.path.dirname(command):  # noqa: PTH120
        return command
    found = shutil.which(command)
    return os.path.normpath(found) if found and os.path.isabs(found) else None  # noqa: PTH117


def _variable(name: str) -> str:
    """Windows' names have no case, and Python holds the inherited ones in capitals."""
    return name.upper() if sys.platform == "win32" else name


def parse_answer(output: bytes, version: str) -> tuple[Credential, float]:
    answer = Fields(documents.load(output))
    if answer.text("kind") not in ("", "ExecCredential") or answer.text("apiVersion") != version:
        raise Malformed(f"its output is not an ExecCredential of {version}")
    status = answer.child("status")
    token, certificate, key = map(status.text, ("token", "clientCertificateData", "clientKeyData"))
    if bool(certificate) != bool(key) or not (token or key):
        raise Malformed("it needs a token, or both a certificate and a key")
    pair = KeyPair(load_bundle(certificate.encode()), PrivateKey.load(key.encode())) if key else None
    expiry = status.text("expirationTimestamp")
    try:
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    except ValueError:
        raise Malformed("its expirationTimestamp is not a time") from None
    return Credential(bearer(token) if token else None, pair), expires


def _described(cluster: Entry, server: Server) -> Json:
    extensions = {item.text("name"): item.values for item in cluster.fields.children("extensions")}
    config = extensions.get(f"{_GROUP}/exec", {}).get("extension")
    return cluster_fields(server) | ({"config": config} if config else {})
