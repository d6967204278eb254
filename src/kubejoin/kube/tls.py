"""TLS contexts that judge a server as Go does, on every Python version."""

import os
import secrets
import ssl
import tempfile
from typing import Any

from kubejoin.findings import Cause, Failure, Malformed, error
from kubejoin.pki.certificate import Bundle, Certificate, bundle_pem
from kubejoin.pki.keys import KeyPair


def verifying_context(anchors: Bundle | None, identity: KeyPair | None = None) -> ssl.SSLContext:
    """Trusts `anchors` alone, or the system's roots when there are none.

    Python's default context would refuse a CA without key usage (3.13), refuse an intermediate as the
    anchor (3.11), match a host name against the CN, and write session keys to SSLKEYLOGFILE.
    """
    context = _new_context()
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    try:
        if anchors is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=bundle_pem(anchors))
        if identity:
            _load_identity(context, identity)
    except ssl.SSLError as problem:
        raise Failure(
            error(
                Cause.CREDENTIAL_FILE_BROKEN,
                "OpenSSL refuses a certificate or key.",
                str(problem),
                fix="Replace it with RSA of 2048 bits or more, or ECDSA, signed with SHA-256.",
            )
        ) from None
    return context


def unverified_context() -> ssl.SSLContext:
    """For reading cluster-info before anything is trusted. It can present no certificate."""
    context = _new_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def served_chain(connection: Any) -> Bundle:
    """What the server presented, also after a handshake that failed."""
    # Public from Python 3.13 on; the object underneath has had it since 3.10.
    inner = getattr(connection, "sslobj", connection)._sslobj
    try:
        served = (inner.get_unverified_chain() if inner else None) or ()
        return tuple(Certificate.from_der(ssl.PEM_cert_to_DER_cert(c.public_bytes())) for c in served)
    except Malformed:
        return ()


def _new_context() -> ssl.SSLContext:
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except ssl.SSLError as problem:
        raise Failure(
            error(
                Cause.HOST_OPENSSL_BROKEN,
                "This machine's OpenSSL configuration leaves no usable cipher.",
                str(problem),
                f"OPENSSL_CONF is {os.environ.get('OPENSSL_CONF', 'not set')}",
                fix="Install the provider that the configuration activates, or, if this machine's policy "
                f"allows it, run kubejoin with OPENSSL_CONF={os.devnull}.",
            )
        ) from None
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


def _load_identity(context: ssl.SSLContext, identity: KeyPair) -> None:
    # `ssl` takes a key only from a path, so the key goes there encrypted under a one-time password.
    password = secrets.token_hex(32).encode()
    content = (bundle_pem(identity.chain) + identity.key.pem(password)).encode()
    if os.name == "posix" and os.path.isdir("/proc/self/fd"):  # noqa: PTH112
        # A pipe cannot be read twice, so the file is one that has no name and cannot be left behind.
        memfd = getattr(os, "memfd_create", None)
        with os.fdopen(memfd("identity"), "wb") if memfd else tempfile.TemporaryFile() as file:
            file.write(content)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        return
    with tempfile.TemporaryDirectory(prefix="kubejoin-") as folder:
        path = f"{folder}/identity.pem"
        with open(path, "wb") as named:  # noqa: PTH123
            named.write(content)
        context.load_cert_chain(path, password=password)
