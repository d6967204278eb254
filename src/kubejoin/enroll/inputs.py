"""Reads a target, its secret and what to trust. Nothing here contacts anything."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from kubejoin.enroll import discovery_file
from kubejoin.enroll.base import Issuer
from kubejoin.enroll.bootstrap import BootstrapIssuer
from kubejoin.enroll.discovery import Trust
from kubejoin.findings import Malformed, as_input, bad_input
from kubejoin.findings.advice import ControlPlaneAdvice
from kubejoin.formats.text import decode, unpadded
from kubejoin.host.reading import read_file, read_standard_input
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import read_endpoint
from kubejoin.kube.server import Server
from kubejoin.options import StrPath, TrustOptions
from kubejoin.pki.certificate import Bundle, load_bundle
from kubejoin.pki.pin import Pin, parse_pins, pins_of
from kubejoin.pki.token import BootstrapToken

_COPY_AGAIN = "Copy the whole join command again, or print a new one on the control plane with {0.new_token}."
_ANY = ControlPlaneAdvice()


def read_server(text: str | None) -> Endpoint | Literal["advertised"] | None:
    if text is None:
        return None
    return "advertised" if text == "advertised" else read_endpoint(text, "--server")


def read_pins(values: Sequence[str], advice: ControlPlaneAdvice = _ANY) -> tuple[Pin, ...]:
    with as_input("The pin (--discovery-token-ca-cert-hash)", fix=_COPY_AGAIN.format(advice)):
        return parse_pins([values] if isinstance(values, str) else values)


def read_ca(path: StrPath | None, advice: ControlPlaneAdvice = _ANY) -> Bundle | None:
    if path is None:
        return None
    with as_input(f"The CA file {path}", fix=f"Copy {advice.ca_file} again."):
        return load_bundle(read_file(Path(path)))


def read_token(text: str | None, what: str, advice: ControlPlaneAdvice = _ANY) -> BootstrapToken | None:
    with as_input(what, fix=_COPY_AGAIN.format(advice)):
        return None if text is None else BootstrapToken.parse(text)


def read_tokens(
    options: TrustOptions, advice: ControlPlaneAdvice = _ANY
) -> tuple[BootstrapToken | None, BootstrapToken | None]:
    """The token that signs cluster-info and the token that authenticates. Either stands in for the other."""
    if options.token is not None and options.token_file is not None:
        raise bad_input("Both --token and --token-file are given.", fix="Give one of them.")
    general = read_token(options.token, "The token", advice)
    if options.token_file is not None:
        with as_token_file(options.token_file) as what:
            general = read_token(only_line(read_token_file(options.token_file)), what, advice)
    discovery = read_token(options.discovery_token, "The discovery token", advice) or general
    bootstrap = read_token(options.tls_bootstrap_token, "The TLS bootstrap token", advice) or general
    return discovery or bootstrap, bootstrap or discovery


@contextmanager
def as_token_file(path: StrPath) -> Iterator[str]:
    """Blames the file for what is malformed, and gives the words that name it."""
    # A name that no file has may be the token itself.
    what = f"The token file {path}" if os.path.lexists(path) else "--token-file"
    with as_input(what, fix="Give a file that holds one token, or - for standard input."):
        yield what


def read_token_file(path: StrPath) -> str:
    return decode(read_standard_input() if path == "-" else read_file(Path(path)))


def only_line(text: str) -> str:
    """The one line of a token file that is neither blank nor a comment."""
    lines = [unpadded(line.partition("#")[0]) for line in dict.fromkeys(text.split("\n"))]
    lines = [line for line in lines if line not in ("", "---", "...")]
    if len(lines) > 1:
        raise Malformed(f"it holds {len(lines)} lines where one token is expected")
    return lines[0] if lines else ""


def refuse_stray_words(targets: Sequence[str]) -> None:
    """What a paste leaves among the targets. It may be a secret, so only the known words are quoted."""
    for target in targets:
        if target in ("sudo", "kubeadm", "microk8s", "karmadactl", "kubejoin", "join", "register"):
            what, fix = (
                f"The word {target} is not an address.",
                "Begin the line with kubejoin, and keep one verb.",
            )
        elif target.startswith("--"):
            what, fix = (
                "A flag begins or ends with a space.",
                "On one line, leave out the backslash before it.",
            )
        elif re.search(r"\s", target):
            what, fix = "A target holds a space.", "Leave out any quotes around the whole line."
        elif re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", target):
            what, fix = "A token is given in place of an address.", "Put --token before it."
        else:
            continue
        raise bad_input(what, fix=fix)


def read_issuer(
    targets: Sequence[str],
    options: TrustOptions,
    known: Server | None = None,
    *,
    advice: ControlPlaneAdvice = _ANY,
) -> Issuer:
    """`known` is the server of a node that has joined. It supplies whatever is not given."""
    refuse_stray_words(targets)
    endpoints = tuple(
        dict.fromkeys(
            read_endpoint(target, f"Target {number}" if len(targets) > 1 else "The target")
            for number, target in enumerate(targets, 1)
        )
    )
    discovery_token, token = read_tokens(options, advice)
    trust = Trust(read_pins(options.pins, advice), read_ca(options.ca_file, advice), discovery_token)
    if options.discovery_file is not None:
        return BootstrapIssuer(
            endpoints, trust, token, discovery_file.locate(str(options.discovery_file)), known
        )
    if known:
        held = pins_of(known.ca)
        if not trust.ca and all(str(pin) in held for pin in trust.pins):
            trust = replace(trust, ca=known.ca)
        if trust.vouched:
            return BootstrapIssuer(endpoints or (known.endpoint,), trust, token, known=known)
        raise bad_input("This node has no CA left.", fix="Add --discovery-token-ca-cert-hash or --ca-file.")
    if not endpoints:
        raise bad_input(
            "No target is given.", fix="Name the API server as HOST:PORT, or use --discovery-file."
        )
    if token is None:
        raise bad_input("No token is given.", fix="Add --token, --token-file or KUBEJOIN_TOKEN.")
    if not trust.vouched and not options.unsafe_skip_ca_verification:
        raise bad_input(
            "No CA pin or CA is given, so the API server cannot be verified.",
            fix="Add --discovery-token-ca-cert-hash, --ca-file or --discovery-file.",
        )
    return BootstrapIssuer(endpoints, trust, token)
