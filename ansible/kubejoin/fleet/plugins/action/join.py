"""Joins a host with a bound token from the controller, or repairs it if it has joined already."""

import shlex
from argparse import ArgumentParser

from ..plugin_utils.repair import Repair
from ..plugin_utils.report import Json, Refused, Report, flags, refusal
from ..plugin_utils.task import Task

# What `status` says of a machine that `join` can take further.
_JOINABLE = ("node-not-joined", "leftover-state")
# The flags in `join_args` that say what a node should be, and so hold for its repair too.
_LASTING = ("--profile", "--san", "--serving-cert", "--timeout")
_NO_TOKEN = "To give it a new client certificate, set `replace: true`, or use kubejoin.fleet.repair."


class ActionModule(Task):
    TASK = "join"

    def converge(self) -> Report:
        options = self.options
        self._words = [*["--force"] * options["force"], *(options["join_args"] or ())]
        lasting = lasting_flags(self._words)
        status = self.host.run("status", *(word for word in lasting if word.startswith("--profile=")))
        node, is_forced = status.result, "--force" in self._words
        if status.cause in _JOINABLE:
            return self._join()
        if "node_name" not in node:
            return status  # It could not even be examined.
        if not node["ca_cert_hashes"] and options["replace"]:
            return self._join()  # Only a join brings a node the cluster's address and its CA.
        is_ours = not node["ca_cert_hashes"] or self.cluster.is_trusted_by(node)
        if is_ours and node["node_name"] == self.name:
            # As additional SANs, the addresses do not move a Node. Without one, they are all that is known.
            ips = flags("--node-ip" if node["registered"] is False else "--san", *options["ips"])
            words = ["--serving-cert=always", *ips, *flags("--san", *(options["dns"] or ())), *lasting]
            no_token = "" if options["replace"] or is_forced else _NO_TOKEN
            return Repair(self, words, no_token=no_token).converge(status)
        if is_forced:
            return self._join()
        # Nothing is created in the cluster for a host that the join would refuse.
        raise refusal(
            "leftover-state",
            f"This host is {node['node_name']} of {node['server']}.",
            f"the task is about {self.name} of {self.cluster.facts['endpoint']}",
            *(() if is_ours else ("that cluster has another CA",)),
            fix="Correct `name` or `kubeconfig`. To move the host, set `force: true`.",
        )

    def _join(self) -> Report:
        claim = self.options["ips"], self.options["dns"] or ()
        try:
            with self.cluster.token(*claim, replaces=self.options["replace"]) as token:
                self.changed = True
                return Report() if self.check_mode else self._run(token)
        except Refused as refused:
            if refused.report.cause != "node-name-taken":
                raise
            # The name may be taken by this very host, whose join broke off after it had spent its token.
            # It has kept its client certificate, and finishes with any token.
            resumed = self._run(self.cluster.void_token(*claim), *["--dry-run"] * self.check_mode)
            if resumed.cause.startswith("token-"):
                raise
            self.changed = resumed.changes
            return resumed

    def _run(self, token: Json, *more: str) -> Report:
        _, verb, *words = shlex.split(token["join_command"])
        at = words.index("--token")
        words[at : at + 2] = ["--token-file=-", "--serving-cert=always"]
        return self.host.run(verb, *words, *self._words, *more, secret=token["token"])


def lasting_flags(words: list[str]) -> list[str]:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in _LASTING:
        parser.add_argument(flag, dest=flag, action="append", nargs="?", default=[])
    given = vars(parser.parse_known_args(words)[0])
    return [word for flag in _LASTING for word in flags(flag, *given[flag])]
