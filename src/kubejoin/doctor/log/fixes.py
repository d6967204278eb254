"""Fills in a fix with the log's own distribution, operating system, role and values."""

import re
from dataclasses import replace

from kubejoin.doctor.log.connections import is_loopback
from kubejoin.doctor.log.context import Context
from kubejoin.doctor.log.signs import Sighting, table
from kubejoin.findings import Cause
from kubejoin.findings.advice import SystemAdvice
from kubejoin.findings.catalogue import cause
from kubejoin.findings.platforms import WINDOWS
from kubejoin.systems.advice import advice_of
from kubejoin.systems.foreign_advice import FOREIGN

_ON_THE_KUBELET_PORT = ("serving-", "kubelet-port", "kubelet-api", "node-ip", "control-plane-tunnel")
# Only what a shell takes as one plain word.
_NAME = r"([a-z0-9][a-z0-9.-]{0,252}+)"
_NODE = re.compile(
    rf"(?:\bnode=\\{{0,3}}\"|--node-name[ =]|\b[Nn]odes? (?:with name )?\\{{0,3}}[\"']|(?:password|hash) for node )"
    rf"{_NAME}(?!\w)|(?<!\S){_NAME} {{2,80}}NotReady {{2,80}}[a-z<\d]"
)
_PLAIN_ADDRESS = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}:\d{1,5}")
_PLACEHOLDER = re.compile(r"(?<![\w$-])(?:NODE|HOST|PORT|[a-z0-9]{3,4}-agent|k0sworker)(?![\w-])")


class Fixes:
    """The fixes for one sighting."""

    def __init__(self, sighting: Sighting, record: str, context: Context) -> None:
        self._sign = sighting.sign
        self._context = context
        self._advice = _advice(context)
        self._values = _values(sighting, record, context)

    def for_the_likeliest(self) -> str:
        sign = self._sign
        if sign.exit:
            return sign.exit.fix(self._advice, "then restart the kubelet.")
        return self._filled(sign.fix) or self.for_cause(sign.causes[0])

    def for_cause(self, slug: Cause) -> str:
        entry = cause(slug)
        own = next((entry.fixes[system] for system in _systems(self._context) if system in entry.fixes), "")
        if slug is Cause.FAILURE_UNRECOGNISED and not own:
            return f"{entry.fix} The agent's own log may say more: `{self.named(self._advice.agent.diagnose_log)}`."
        addressed = table("context")["addressed"].get(slug, "") if "HOST" in self._values else ""
        return self.named(own or addressed or entry.fix)

    def deciding_command(self) -> str:
        """What follows "To decide, run"."""
        sign = self._sign
        decide = self._filled(sign.decide)
        if sign.decide == "{platform.show_time}":
            return f"`{decide}` on the node, and compare it with the control plane's time"
        if sign.causes[0].startswith(_ON_THE_KUBELET_PORT):
            return f"`{decide or 'kubejoin doctor cluster'}`"
        where = " on the node" if sign.decide.startswith("{agent.") else ""
        return f"`{decide}`{where}" if decide else self.named(self._advice.agent.try_server)

    def named(self, text: str) -> str:
        """`text` with the log's values in place of the words that stand for them."""
        return _PLACEHOLDER.sub(lambda found: self._values.get(found[0], found[0]), text)

    def _filled(self, template: str) -> str:
        return self.named(template.format(**vars(self._advice)))


def _systems(context: Context) -> tuple[str, ...]:
    """Those whose fixes suit, the best first. A Windows node is also of some distribution."""
    if context.distribution == "windows":
        return context.systems
    other = ("other",) if context.distribution in FOREIGN else ()
    return (*context.systems[:1], *other, *(name for name in context.systems if name == "windows"))


def _advice(context: Context) -> SystemAdvice:
    advice = advice_of(context.distribution)
    return replace(advice, platform=WINDOWS) if "windows" in context.traits else advice


def _values(sighting: Sighting, record: str, context: Context) -> dict[str, str]:
    values = dict(table("context")["control-plane-role"]) if "control-plane-role" in context.traits else {}
    if node := _NODE.search(record):
        values["NODE"] = node[1] or node[2]
    address = sighting.address
    if not address or is_loopback(address):
        address = "" if sighting.sign.causes[0].startswith(_ON_THE_KUBELET_PORT) else context.given
    if _PLAIN_ADDRESS.fullmatch(address) and not is_loopback(address):
        values["HOST"], _, values["PORT"] = address.rpartition(":")
    return values
