"""A control plane as it appears in a report's `result`."""

from datetime import datetime

from kubejoin.findings import printable
from kubejoin.lifecycle.control_plane.model import Authority, ControlPlane, ControlPlaneFiles, Leaf
from kubejoin.lifecycle.control_plane.process_faults import outdated
from kubejoin.lifecycle.results import ComponentResult, FileResult, describe_certificate


def describe_files(files: ControlPlaneFiles, now: datetime) -> list[FileResult]:
    def described(each: Authority | Leaf, kind: str, signer: object) -> FileResult:
        path, dates = printable(str(each.path)), describe_certificate(each.certificate, now)
        return {"name": each.name, "path": path, "kind": kind, "external": signer is None, **dates}

    return [
        *(described(each, "ca", each.signer) for each in files.authorities.values()),
        *(
            described(each, "certificate" if each.key_path else "kubeconfig", files.issuer_of(each))
            for each in files.leaves.values()
        ),
    ]


def describe_components(plane: ControlPlane, now: datetime) -> list[ComponentResult]:
    return [
        {
            "name": each.name,
            "healthy": not state.problem,
            "outdated": bool(outdated(each, state, plane.files, now)),
        }
        for each in plane.files.components
        if (state := plane.states.get(each.name))
    ]
