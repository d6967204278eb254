"""Finds how k3s or RKE2 is set up on a machine: its service, its role and its settings."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.host.text_files import followed, read_text
from kubejoin.kube.endpoint import Endpoint
from kubejoin.lifecycle.installed import exists
from kubejoin.systems.k3s import settings
from kubejoin.systems.k3s.distribution import Distribution, Unit
from kubejoin.systems.k3s.services import Service, names_in, services_of
from kubejoin.systems.k3s.settings import Setting, Settings
from kubejoin.systems.k3s.token import JoinToken


@frozen
class Installation:
    """`unreadable` has each part of the set-up that could not be used, by a name that starts a sentence.

    `environment` is the service's, and is None where no service was found.
    """

    distribution: Distribution
    root: Root
    unit: Unit
    is_server: bool
    settings: Settings
    data_dir: str
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    unreadable: Mapping[str, Malformed] = field(default_factory=dict)
    is_enabled: bool = False

    @property
    def role(self) -> str:
        return "server" if self.is_server else "agent"

    def path(self, name: str) -> Path:
        """A file in the data directory."""
        return self.root.path(f"{self.data_dir}/{name}")

    @property
    def has_run(self) -> bool:
        """Whether it has ever got as far as credentials."""
        names = ("agent/kubelet.kubeconfig", "agent/client-kubelet.crt", "server/tls")
        return any(exists(self.path(name)) for name in names)

    @property
    def is_installed(self) -> bool:
        """Whether there is more of it than settings."""
        return self.has_run or self.environment is not None

    @property
    def is_present(self) -> bool:
        return self.is_installed or bool(self.settings.values or self.unreadable)


def read_installation(root: Root, distribution: Distribution) -> Installation:
    """RKE2 installs a unit for each role. The one that is enabled counts, or else the one that fits the files."""
    services = services_of(root, distribution)
    found = [(service, _with_service(root, distribution, service)) for service in services]
    ranked = sorted(found, key=lambda each: (not each[0].is_enabled, each[1].is_server != _serves(each[1])))
    return ranked[0][1] if ranked else _with_service(root, distribution, None)


def read_server(setting: Setting) -> Endpoint:
    """The supervisor that `server` names. The agent ignores a path in it."""
    if not setting.value.startswith("https://") or setting.value != setting.value.strip():
        raise Malformed("it must be a URL that begins with https://")
    endpoint = Endpoint.parse(setting.value)
    return Endpoint(endpoint.host, endpoint.port)


def read_token(root: Root, given: Settings) -> JoinToken | None:
    """The token exactly as the agent takes it. `token-file` overrides `token` (pkg/cli/agent/agent.go)."""
    if file := given.get("token-file"):
        try:
            path = followed(root, root.locate(file.value, root.top))
            text = read_file(path).decode().strip() if path.is_file() else None
        except UnicodeError:
            raise Malformed("the file that token-file names is not UTF-8") from None
        except OSError as problem:
            raise Malformed(
                f"the file that token-file names cannot be read ({problem.strerror})"
            ) from problem
        if text is None:  # The name is not quoted: it may be the token itself.
            raise Malformed("token-file names no file that exists")
        return JoinToken.parse(text)
    return JoinToken.parse(given.text("token")) if given.get("token") else None


def token_origin(given: Settings) -> str:
    return setting.origin if (setting := given.get("token-file") or given.get("token")) else ""


def _serves(installation: Installation) -> bool:
    """Whether the files are a server's. Before the first start, only a server goes without a `server`."""
    if installation.has_run:
        return _has_a_servers_files(installation.root, installation.data_dir)
    return not installation.settings.get("server")


def _has_a_servers_files(root: Root, data_dir: str) -> bool:
    """Only root may look into `server`. To anyone else, that directory is the sign."""
    return os.path.isdir(root.path(f"{data_dir}/server")) and exists(root.path(f"{data_dir}/server/tls"))  # noqa: PTH112


def _with_service(root: Root, distribution: Distribution, found: Service | None) -> Installation:
    service = found or Service(Unit(distribution.agent_unit))
    flags = settings.from_arguments(service.arguments, service.file)
    named = service.environment.get(distribution.variable("CONFIG_FILE"))
    config = (named and named.value) or flags.text("config") or distribution.config_file
    files = settings.from_files(_configuration(root, config, service))
    given = settings.from_environment(distribution, service.environment).then(files).then(flags)
    data_dir = given.text("data-dir") or distribution.data_dir
    if not data_dir.isprintable():
        service.unreadable["The setting data-dir"] = Malformed("it holds an invisible character")
        data_dir = distribution.data_dir
    role = next((word for word in service.arguments if word in ("agent", "server")), None)
    if role is None and service.unit.name == distribution.server_unit:
        role = "server"
    is_server = role == "server" if role else _has_a_servers_files(root, data_dir)
    return Installation(
        distribution,
        root,
        Unit(distribution.server_unit) if is_server and not found else service.unit,
        is_server,
        given,
        data_dir,
        {name: each.value for name, each in service.environment.items()} if found else None,
        service.unreadable,
        service.is_enabled,
    )


def _configuration(root: Root, config: str, service: Service) -> Iterator[settings.Entries]:
    if "://" in config or not config.isprintable():
        service.unreadable["The configuration"] = Malformed("kubejoin reads it only from a file")
        return
    names = (name for name in names_in(root, f"{config}.d") if name.lower().endswith((".yaml", ".yml")))
    for path in (root.path(config), *(root.path(f"{config}.d/{name}") for name in names)):
        with service.reading(path):
            if not os.path.isdir(path):  # noqa: PTH112
                yield settings.parse_file(read_text(root, path) or "", str(path))
