"""Runs in a bundle before kubejoin does, and undoes what PyInstaller's launcher did to the process."""

import os
import sys

_ROOT_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Flatcar, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # CentOS, RHEL, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
_ROOT_DIRECTORIES = ("/etc/ssl/certs",)


def keep_libraries_from_other_programs() -> None:
    """systemctl or a credential plug-in would otherwise load the bundle's OpenSSL in place of its own."""
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]
    if sys.platform == "win32":
        import ctypes

        # A child inherits the directory that the launcher set, and not one that is added.
        os.add_dll_directory(sys._MEIPASS)
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    else:
        # The loader read the variable when this process started, and does not look again.
        os.environ.pop("LD_LIBRARY_PATH", None)
        if (original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None)) is not None:
            os.environ["LD_LIBRARY_PATH"] = original


def use_the_hosts_roots() -> None:
    """The bundle's OpenSSL would look for CA certificates under its prefix, where there are none."""
    for variable, places in (("SSL_CERT_FILE", _ROOT_FILES), ("SSL_CERT_DIR", _ROOT_DIRECTORIES)):
        if found := next((place for place in places if os.access(place, os.R_OK)), None):
            os.environ.setdefault(variable, found)


if __name__ == "__main__":
    keep_libraries_from_other_programs()
    if sys.platform != "win32":  # There Python reads the system's store.
        use_the_hosts_roots()
