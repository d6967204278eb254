"""The API clients of one run."""

from contextlib import ExitStack

from kubejoin.kube.api import Api
from kubejoin.kube.server import Credential, Server
from kubejoin.run import Run


class Connections:
    """Gives one client for each server, credential and deadline, and closes them all with `resources`."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._open: dict[tuple[Server, Credential, Run], Api] = {}

    def api(self, server: Server, credential: Credential, run: Run) -> Api:
        key = (server, credential, run)
        if key not in self._open:
            self._open[key] = self._resources.enter_context(Api(server, credential, run))
        return self._open[key]
