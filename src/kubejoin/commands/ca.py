"""A cluster's CA on its own: fetch it by its pin, or work out its pin."""

from pathlib import Path
from typing import TypedDict

from kubejoin.enroll import inputs
from kubejoin.enroll.discovery import Trust, discover
from kubejoin.findings import Report, bad_input
from kubejoin.host import files
from kubejoin.host.backups import write_named
from kubejoin.kube.inputs import listed, read_endpoint
from kubejoin.kube.server import UnverifiedServer
from kubejoin.options import CaOptions, StrPath
from kubejoin.pki.certificate import bundle_pem
from kubejoin.pki.pin import pins_of
from kubejoin.run import Listener, Run, start_run


class CaResult(TypedDict, total=False):
    """The result of `ca`."""

    server: str
    ca: str
    ca_cert_hashes: list[str]
    changed: bool
    backup: str | None


class PinResult(TypedDict, total=False):
    """The result of `pin`."""

    ca_cert_hashes: list[str]


def fetch_ca(options: CaOptions, *, progress: Listener | None = None) -> Report:
    """Fetch a cluster's CA bundle by its pin, into `result["ca"]`.

    No credential is sent, and a failure writes nothing.
    """
    run = start_run(options, progress)
    result: CaResult = {}

    def everything() -> None:
        candidates = [
            UnverifiedServer(read_endpoint(target, "The target")) for target in listed(options.targets)
        ]
        trust = Trust(inputs.read_pins(options.pins), fetches_the_ca=True)
        if not candidates or not trust.pins or options.out == "":
            raise bad_input(
                "A target and a CA pin are required, and --out may not be empty.",
                fix="Run: kubejoin ca HOST:PORT --discovery-token-ca-cert-hash PIN --out FILE",
            )
        server = discover(candidates, trust, run).server
        pem = bundle_pem(server.ca or ())
        result["server"] = server.endpoint.url
        result["ca"] = pem
        result["ca_cert_hashes"] = list(pins_of(server.ca))
        result["changed"] = False
        result["backup"] = None
        if options.out is not None:
            result["changed"], backup = write_named(Path(options.out), pem.encode(), files.PUBLIC)
            result["backup"] = str(backup) if backup else None

    return run.report(everything, result)


def ca_pins(path: StrPath) -> Report:
    """The pin of each certificate in a file, in `result["ca_cert_hashes"]`."""
    run = Run(None)
    result: PinResult = {}

    def read() -> None:
        result["ca_cert_hashes"] = list(pins_of(inputs.read_ca(path)))

    return run.report(read, result)
