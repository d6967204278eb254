"""The kubelet's certificate store, laid out so that the kubelet goes on rotating what is in it."""

import itertools
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Literal

from kubejoin.findings import Malformed
from kubejoin.frozen import frozen
from kubejoin.host.files import PUBLIC, Absent, File, Link, State, links_work, observe
from kubejoin.host.reading import read_file
from kubejoin.host.root import Root
from kubejoin.pki.certificate import bundle_pem, load_bundle
from kubejoin.pki.keys import KeyPair


def as_two_files(pair: KeyPair, certificate: Path, key: Path) -> list[State]:
    return [
        File(key, pair.key.pem().encode(), paired=True),
        File(certificate, bundle_pem(pair.chain).encode(), PUBLIC, paired=True),
    ]


@frozen
class Store:
    root: Root
    folder: Path
    kind: Literal["client", "server"]

    @property
    def current(self) -> Path:
        """It must be a link: with a regular file here the kubelet starts, and every rotation fails."""
        return self.folder / f"kubelet-{self.kind}-current.pem"

    @property
    def unlinked(self) -> tuple[Path, Path]:
        """The certificate and key that the kubelet loads while there is no link. Its first rotation makes one."""
        stem = f"kubelet-{self.kind}"
        if self.kind == "client":  # The kubeconfig names it, so it can be one file that changes at once.
            return (self.folder / f"{stem}.pem",) * 2
        return self.folder / f"{stem}.crt", self.folder / f"{stem}.key"

    @property
    def in_use(self) -> tuple[Path, Path]:
        linked = self.current.is_symlink() or self.is_plain_file or links_work()
        return (self.current, self.current) if linked else self.unlinked

    def entry_for(self, pair: KeyPair) -> Path:
        """What a kubeconfig should name once the store holds `pair`."""
        return self.current if links_work() or self.holds(pair) else self.unlinked[0]

    @property
    def is_plain_file(self) -> bool:
        return self.current.exists() and not self.current.is_symlink()

    def holds(self, pair: KeyPair) -> bool:
        with suppress(Malformed):
            target = self.root.locate(self.current.name, self.folder)
            return self.current.is_symlink() and load_bundle(read_file(target)) == pair.chain
        return False

    def file_for(self, pair: KeyPair) -> File:
        """Named by the certificate and not by the clock, so that a rerun writes the same file."""
        content = pair.pem().encode()
        for seconds in itertools.count():
            moment = pair.leaf.not_before + timedelta(seconds=seconds)
            found = observe(path := self.folder / f"kubelet-{self.kind}-{moment:%Y-%m-%d-%H-%M-%S}.pem")
            if isinstance(found, Absent) or (isinstance(found, File) and found.content == content):
                break
        return File(path, content)

    def holding(self, pair: KeyPair | None) -> list[State]:
        if pair is None:
            return [Absent(path) for path in (self.current, *self.in_use)]
        if self.holds(pair):
            return []
        if not links_work():
            certificate, key = self.unlinked
            plain = (
                [File(key, pair.pem().encode())]
                if certificate == key
                else as_two_files(pair, certificate, key)
            )
            return [*plain, Absent(self.current)]
        file = self.file_for(pair)
        return [file, Link(self.current, str(file.path))]

    def files(self) -> list[Path]:
        """Those that the kubelet or kubejoin would have named so."""
        own = re.compile(rf"kubelet-{self.kind}(-current|-updated|-[-0-9]{{19}})?\.(pem|crt|key|key\.tmp)")
        return sorted(path for path in self.folder.glob("kubelet-*") if own.fullmatch(path.name))
