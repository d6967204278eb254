"""Runs kubejoin's administrative commands on the controller, for one node."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .report import Json, Refused, Report, flags, last_line, parse, refusal, reworded

_TOKEN_LIFE = "30m"


class Cluster:
    """In check mode every command that writes is a dry run. `findings` has what they warned of."""

    def __init__(self, options: Json, name: str, *, check_mode: bool) -> None:
        self._options, self._name = options, name
        self._dry_run = ["--dry-run"] * check_mode
        self.findings: list[Json] = []

    @cached_property
    def facts(self) -> Json:
        """Its `endpoint` and its `ca_cert_hashes`."""
        result = self._token("--dry-run").result
        return {key: result[key] for key in ("endpoint", "ca_cert_hashes")}

    def is_trusted_by(self, node: Json) -> bool:
        """Whether a node's CA is this cluster's."""
        return not set(self.facts["ca_cert_hashes"]).isdisjoint(node["ca_cert_hashes"])

    @contextmanager
    def token(self, ips: Sequence[str], dns: Sequence[str], *, replaces: bool) -> Iterator[Json]:
        """The result of `token create`, for a bound token that is deleted afterwards."""
        made = self._token(*self._bound(ips, dns), *["--replace"] * replaces, *self._dry_run)
        self.findings += made.findings
        try:
            yield made.result
        finally:
            if not self._dry_run:
                self._delete(made.result["token"].partition(".")[0])

    def void_token(self, ips: Sequence[str], dns: Sequence[str]) -> Json:
        """The same for a token that admits nobody."""
        return self._token(*self._bound(ips, dns), "--replace", "--dry-run").result

    def binding(self) -> Json | None:
        bindings = self._run("binding", "list").checked().result["bindings"]
        return next((each for each in bindings if each["node"] == self._name), None)

    def bind(self, ips: Sequence[str], dns: Sequence[str]) -> bool:
        """Whether the binding changed."""
        words = [*flags("--ip", *ips), *flags("--dns", *dns), *self._dry_run, "--", self._name]
        return bool(self._run("binding", "set", *words).checked().result["changed"])

    def reported(self) -> Json | None:
        """The `ips` and `dns` that the Node reports, if there is a Node. It fails if they may not be bound."""
        if (report := self._import()) is None:
            return None
        if not report.ok and report.result.get("nodes"):
            raise reworded(report, "Give the node's own addresses in `ips`, or remove what it clashes with.")
        return report.checked().result["nodes"][0]

    def _import(self) -> Report | None:
        report = self._run("binding", "import", "--dry-run", "--", self._name)
        return None if report.cause == "node-not-registered" else report

    def remove_node(self, *, force: bool, dry_run: bool) -> list[str]:
        """Delete a worker's Node and binding, and say what went."""
        words = [*["--force"] * force, *["--dry-run"] * dry_run, "--", self._name]
        report = self._run("cluster", "remove-node", *words)
        # Once Node and binding are gone, kubejoin cannot tell that the name was a worker's. The task can.
        if report.errors == ["etcd-quorum-at-risk"] and self._import() is None:
            return []
        irrelevant = ("etcd-quorum-at-risk", "node-not-registered")
        self.findings += [each for each in report.checked().findings if each["cause"] not in irrelevant]
        return list(report.result["deleted"])

    def _bound(self, ips: Sequence[str], dns: Sequence[str]) -> list[str]:
        return [f"--node={self._name}", *flags("--ip", *ips), *flags("--dns", *dns)]

    def _token(self, *words: str) -> Report:
        endpoint = flags("--endpoint", self._options.get("endpoint"))
        report = self._run("token", "create", f"--ttl={_TOKEN_LIFE}", *endpoint, *words)
        if not report.ok:
            raise Refused(replace(report, result={}))  # It may hold the token.
        return report

    def _delete(self, token_id: str) -> None:
        with suppress(Refused):
            if self._run("token", "delete", token_id).ok:
                return
        self.findings.append(
            {
                "cause": "token-left-behind",
                "severity": "warning",
                "summary": f"Token {token_id} could not be deleted. It expires within {_TOKEN_LIFE}.",
                "evidence": [],
                "fix": f"Run: kubejoin token delete {token_id}",
            }
        )

    def _run(self, noun: str, verb: str, *words: str) -> Report:
        options = self._options
        argv = [
            str(Path(options["controller_executable"]).expanduser()),
            *(noun, verb, "--output=json"),
            *flags("--kubeconfig", options["kubeconfig"]),
            *flags("--context", options["context"]),
            *flags("--timeout", options["timeout"]),
            *words,
        ]
        try:
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        except OSError as problem:
            raise _did_not_run(str(problem)) from None
        if (report := parse(done.stdout)) is None:
            raise _did_not_run(last_line(done.stderr))  # Its standard output may hold a token.
        return report


def _did_not_run(why: str) -> Refused:
    fix = "Install it there, or say where it is with `controller_executable`."
    return refusal("host-not-ready", f"kubejoin did not run on the controller: {why}", fix=fix)
