"""Checks cheaply whether k3s or RKE2 is involved, so that other commands do not pay for reading its files."""

import os
from contextlib import suppress
from pathlib import Path

from kubejoin.findings import Malformed
from kubejoin.formats.text import decode, unpadded
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.options import TrustOptions
from kubejoin.systems.k3s.distribution import DISTRIBUTIONS, Distribution

FULL_TOKEN = "K10"
"""What a token with a CA hash begins with. A bootstrap token has no capitals."""


class PipedToken(str):
    """A token that --token-file gave, and that has been read already."""

    __slots__ = ()


def traces(root: Root) -> list[Distribution]:
    """The distributions of which the machine has a directory or a service."""

    def places(each: Distribution) -> list[str]:
        services = (f"/etc/systemd/system/{unit}.service" for unit in (each.agent_unit, each.server_unit))
        return [each.data_dir, each.config_file.rpartition("/")[0], *services]

    return [
        each
        for each in DISTRIBUTIONS.values()
        if any(os.path.lexists(f"{root.folder or ''}{place}") for place in places(each))
    ]


def has_full_token(options: TrustOptions) -> bool:
    """A pipe can be read only once, so it is left to `commands.piped_token`."""
    text = options.token or ""
    with suppress(Malformed):
        if options.token_file not in (None, "-") and os.path.isfile(options.token_file or ""):  # noqa: PTH113
            text = decode(read_file(Path(options.token_file or "")))
    return is_full_token(text)


def is_full_token(pasted: str) -> bool:
    text = unpadded(pasted)
    return text.startswith(FULL_TOKEN) and (":" in text or len(text) > len("abcdef.0123456789abcdef"))
