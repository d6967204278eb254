"""A machine's systemd units: those of the Kubernetes packages, and those that fit it into the lab."""

from pathlib import Path

_PACKAGED = "/usr/lib/systemd/system"
_LOCAL = "/etc/systemd/system"

_KUBELET = """\
[Unit]
Description=kubelet: The Kubernetes Node Agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=10

[Install]
WantedBy=multi-user.target
"""

_KUBEADM_DROP_IN = """\
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS \
$KUBELET_EXTRA_ARGS
"""

KUBELET_UNIT = f"{_PACKAGED}/kubelet.service"
KUBEADM_DROP_IN = f"{KUBELET_UNIT}.d/10-kubeadm.conf"

# scripts/boot.py reads the other end of /dev/lab-power.
_POWER = """\
[Unit]
Description=Ask the lab to %i this machine
DefaultDependencies=no
After=shutdown.target umount.target
Before=final.target

[Service]
Type=oneshot
Slice=system.slice
ExecStart=-/usr/bin/journalctl --sync
ExecStart=/bin/sh -c "echo %i > /dev/lab-power"
"""

_MASKED = [
    # These act on the kernel, the clock or the devices, which are the host's.
    "dev-hugepages.mount",
    "getty.target",
    "kmod-static-nodes.service",
    "modprobe@.service",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
    "sys-fs-fuse-connections.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-journald-audit.socket",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-remount-fs.service",
    "systemd-sysctl.service",
    "systemd-timesyncd.service",
    "systemd-udevd.service",
    # These would empty the temporary folder, which is the host's too.
    "systemd-tmpfiles-clean.service",
    "systemd-tmpfiles-clean.timer",
    "systemd-tmpfiles-setup.service",
    # These only cost time.
    "ldconfig.service",
    "systemd-firstboot.service",
    "systemd-journal-catalog-update.service",
    "systemd-logind.service",
    "systemd-sysusers.service",
    "systemd-tmpfiles-setup-dev.service",
    "systemd-update-done.service",
    "systemd-update-utmp.service",
    "systemd-update-utmp-runlevel.service",
]


def unit_files() -> dict[str, str | Path]:
    """Path to content; a `Path` as content is a symbolic link's target."""
    nothing = Path("/dev/null")
    power = Path(_PACKAGED, "lab-power@.service")
    return {
        KUBELET_UNIT: _KUBELET,
        KUBEADM_DROP_IN: _KUBEADM_DROP_IN,
        f"{_LOCAL}/multi-user.target.wants/kubelet.service": Path(KUBELET_UNIT),
        f"{_LOCAL}/multi-user.target.wants/containerd.service": Path(_PACKAGED, "containerd.service"),
        f"{_LOCAL}/containerd.service.d/no-modules.conf": "[Service]\nExecStartPre=\n",
        f"{_LOCAL}/containerd.service.d/first.conf": "[Unit]\nBefore=kubelet.service\n",
        f"{_LOCAL}/default.target": Path(_PACKAGED, "multi-user.target"),
        **{f"{_LOCAL}/{unit}": nothing for unit in _MASKED},
        **{f"/etc/tmpfiles.d/{name}.conf": nothing for name in ("tmp", "systemd-tmp", "x11")},
        "/etc/systemd/journald.conf.d/lab.conf": "[Journal]\nReadKMsg=no\nAudit=\n",
        str(power): _POWER,
        **{
            f"{_PACKAGED}/{how}.target.wants/lab-power@{how}.service": power
            for how in ("reboot", "poweroff", "halt")
        },
        # A forced reboot runs no unit, but it runs this.
        "/usr/lib/systemd/system-shutdown/lab-power": '#!/bin/sh\necho "$1" > /dev/lab-power\n',
    }
