"""Reads the input of `doctor join` for k3s or RKE2. Nothing here contacts anything."""

import os
from dataclasses import MISSING, fields, replace
from pathlib import Path

from kubejoin.enroll.inputs import read_ca
from kubejoin.findings import as_input, bad_input, unsupported
from kubejoin.formats.text import decode, unpadded
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file, read_standard_input
from kubejoin.host.root import Root
from kubejoin.kube.endpoint import Endpoint
from kubejoin.kube.inputs import listed
from kubejoin.options import JoinOptions
from kubejoin.pki.certificate import Bundle
from kubejoin.systems.k3s import settings
from kubejoin.systems.k3s.advice import advice_for, copy_token
from kubejoin.systems.k3s.installation import Installation, read_server, read_token, token_origin
from kubejoin.systems.k3s.presence import PipedToken
from kubejoin.systems.k3s.settings import Setting, Settings
from kubejoin.systems.k3s.token import JoinToken

_ARGUMENT = "the command line"
_TAKEN = {"targets", "server", "token", "token_file", "ca_file", "control_plane"}
_TAKEN |= {"profile", "root", "timeout", "dry_run"}
_FLAGS = {"pins": "discovery-token-ca-cert-hash", "node_ips": "node-ip", "sans": "san", "taints": "taint"}
_FLAGS |= {"unsafe_skip_ca_verification": "discovery-token-unsafe-skip-ca-verification"}


@frozen
class SupervisorRequest:
    """Each origin is the flag, variable or file that gave the value. `is_the_nodes` is about the token.

    The distribution `is_a_guess` unless the profile or the place of the server's URL names it.
    """

    installation: Installation
    server: Endpoint
    server_origin: str
    token: JoinToken | None
    token_origin: str
    is_the_nodes: bool
    ca: Bundle | None
    is_a_guess: bool


def read_request(options: JoinOptions, installation: Installation) -> SupervisorRequest:
    """An argument comes first, then a variable of this process, then the node's own settings."""
    own = installation.distribution
    _refuse_other_options(options, own.title)
    shell = settings.from_environment(own, {name: Setting(text, name) for name, text in os.environ.items()})
    server, server_origin = _server(options, installation, shell)
    token, origin, is_the_nodes = _token(options, installation, shell)
    if token is None and not installation.has_run:
        _refuse_unreadable(installation)
        raise bad_input(
            "No token is given.", fix=f"Add --token or --token-file, or set {own.variable('TOKEN')}."
        )
    ca = read_ca(options.ca_file, advice_for(own).control_plane)
    installation = replace(installation, is_server=True) if options.control_plane else installation
    is_a_guess = not options.profile and server_origin == _ARGUMENT
    return SupervisorRequest(installation, server, server_origin, token, origin, is_the_nodes, ca, is_a_guess)


def _refuse_other_options(options: JoinOptions, title: str) -> None:
    for each in fields(options):
        is_given = each.default is not MISSING and getattr(options, each.name) not in (each.default, [])
        if is_given and each.name not in _TAKEN:
            flag = _FLAGS.get(each.name, each.name.replace("_", "-"))
            fix = "Leave it out. The token's CA hash or --ca-file says which cluster to trust."
            raise unsupported(f"--{flag} with {title}", fix=fix)


def _refuse_unreadable(installation: Installation) -> None:
    """What could not be read might have changed the settings, so they are not used without it."""
    for what, problem in installation.unreadable.items():
        raise bad_input(f"{what} cannot be used: {problem}.", fix="Correct it, or run this as root.")


def _server(options: JoinOptions, installation: Installation, shell: Settings) -> tuple[Endpoint, str]:
    own = installation.distribution
    form = f"Write https://HOST:{own.supervisor_port}."
    if given := [*listed(options.targets), *filter(None, [options.server])]:
        if len(given) > 1:
            raise bad_input(f"{own.title} takes one server, and {len(given)} arguments are given.", fix=form)
        with as_input("The server", fix=form):
            endpoint = Endpoint.parse(given[0])
        return Endpoint(endpoint.host, endpoint.port), _ARGUMENT
    if not (setting := shell.get("server")):
        _refuse_unreadable(installation)
        setting = installation.settings.get("server")
    if setting:
        with as_input(f"The server in {setting.origin}", fix=form):
            return read_server(setting), setting.origin
    if installation.is_server and installation.is_present:
        raise bad_input(
            f"This {own.title} server has no `server` setting, so it does not join another server.",
            fix="To examine it, run `kubejoin doctor node`. To try a join, give a server's URL.",
        )
    raise bad_input(
        f"No server is given, and neither {own.variable('URL')} nor the node's configuration names one.",
        fix=f"Give its URL, as https://HOST:{own.supervisor_port}.",
    )


def _token(
    options: JoinOptions, installation: Installation, shell: Settings
) -> tuple[JoinToken | None, str, bool]:
    fix = f"{copy_token(installation)}."
    if options.token is not None and options.token_file is not None:
        raise bad_input("Both --token and --token-file are given.", fix="Give one of them.")
    if options.token is not None:
        flag = "--token-file" if isinstance(options.token, PipedToken) else "--token"
        with as_input(f"The token from {flag}", fix=fix):
            return JoinToken.parse(unpadded(options.token)), flag, False
    if (file := options.token_file) is not None:
        with as_input("The token from --token-file", fix=fix):  # Its name may be the token itself.
            data = read_standard_input() if file == "-" else read_file(Path(file))
            return JoinToken.parse(unpadded(decode(data))), "--token-file", False
    if not (is_the_shells := bool(token_origin(shell))):
        _refuse_unreadable(installation)
    root, given = (Root(), shell) if is_the_shells else (installation.root, installation.settings)
    with as_input(f"The token from {token_origin(given)}", fix=fix):
        return read_token(root, given), token_origin(given), not is_the_shells
