"""The capabilities that nothing in a machine gets, because they act on the whole host."""

import ctypes
import os

from .errors import LabError

_WITHHELD = {
    "sys_module": 16,
    "sys_rawio": 17,
    "sys_pacct": 20,
    "sys_boot": 22,
    "sys_resource": 24,
    "sys_time": 25,
    "sys_tty_config": 26,
    "audit_control": 30,
    "mac_override": 32,
    "mac_admin": 33,
    "syslog": 34,
    "wake_alarm": 35,
    "block_suspend": 36,
    "audit_read": 37,
}
_DROP_FROM_BOUNDING_SET = 24
_VERSION_3 = 0x20080522


def withhold() -> None:
    """Keep the capabilities from every program that the calling thread starts from now on.

    The thread cannot get them back, so it must be one that is thrown away.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    # A capability in the inheritable set, the third of each half, would get past the bounding set.
    header, sets = (ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _check(libc.capget(header, sets))
    sets[2] = sets[5] = 0
    _check(libc.capset(header, sets))
    for number in _WITHHELD.values():
        _check(libc.prctl(_DROP_FROM_BOUNDING_SET, ctypes.c_ulong(number), 0, 0, 0))


def _check(result: int) -> None:
    if result:
        raise LabError(f"could not drop capabilities: {os.strerror(ctypes.get_errno())}")
