"""A stand-in for the kubelet as a Windows service: kubelet_service.py NODE_NAME.

At each start it keeps a copy of its certificate, serves that on port 10250, and reports its Node's heartbeat.
The first process accepts no request to stop until the file C:\\k\\stoppable exists.
"""

import ctypes
import os
import shutil
import socket
import ssl
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

STOP, STOPPED, RUNNING = 1, 1, 4
PKI = "C:/var/lib/kubelet/pki"
advapi = ctypes.WinDLL("advapi32")
advapi.RegisterServiceCtrlHandlerW.restype = ctypes.c_void_p
stopping = threading.Event()


def answer_handshakes():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{PKI}/kubelet.crt", f"{PKI}/kubelet.key")
    with socket.create_server(("0.0.0.0", 10250)) as port:
        while True:
            with suppress(OSError), context.wrap_socket(port.accept()[0], server_side=True):
                pass


def report_to_the_cluster():
    # Only now: the service manager gives a program little time to check in.
    from kubejoin.kube.api import Api
    from kubejoin.kube.kubeconfig import Kubeconfig, credential_of, server_of
    from kubejoin.run import Run

    cluster, user = Kubeconfig.read(Path("C:/k/config")).select()
    with Api(server_of(cluster), credential_of(user), Run(60, None)) as api:
        path = f"/api/v1/nodes/{sys.argv[1]}"
        node = api.get_or_none(path)
        beat = datetime.now(UTC)
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{beat:%Y-%m-%dT%H:%M:%SZ}"}
        node["status"]["conditions"] = [ready]
        api.expect(api.call("PUT", f"{path}/status", node))


@ctypes.WINFUNCTYPE(None, ctypes.c_uint32)
def on_control(control):
    if control == STOP:
        stopping.set()


@ctypes.WINFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p)
def serve(_count, _arguments):
    handle = ctypes.c_void_p(advapi.RegisterServiceCtrlHandlerW("kubelet", on_control))
    starts = len(list(Path("C:/k").glob("served-*")))
    shutil.copy(f"{PKI}/kubelet.crt", f"C:/k/served-{starts + 1}")
    advapi.SetServiceStatus(handle, (ctypes.c_uint32 * 7)(0x10, RUNNING, STOP if starts else 0))
    threading.Thread(target=answer_handshakes, daemon=True).start()
    report_to_the_cluster()
    if not starts:
        # Like a service that is still starting, it answers the first requests to stop with error 1052.
        while not stopping.wait(0.2) and not Path("C:/k/stoppable").exists():
            pass
        advapi.SetServiceStatus(handle, (ctypes.c_uint32 * 7)(0x10, RUNNING, STOP))
    stopping.wait()
    advapi.SetServiceStatus(handle, (ctypes.c_uint32 * 7)(0x10, STOPPED))
    os._exit(0)


name = ctypes.create_unicode_buffer("kubelet")
table = (ctypes.c_void_p * 4)(ctypes.addressof(name), ctypes.cast(serve, ctypes.c_void_p))
advapi.StartServiceCtrlDispatcherW(table)
