"""The commands of each operating system."""

import sys

from kubejoin.findings.advice import PlatformAdvice

LINUX = PlatformAdvice(
    set_clock="run `timedatectl set-ntp true`",
    show_time="date -u",
    administrator="root",
    start_service="systemctl enable --now {unit}",
    reload_service=" (and run systemctl daemon-reload)",
    hosts_file="/etc/hosts",
    show_route="Check this machine's routes (ip route get {host})",
    try_large_packet="Find the largest packet that passes (ping -M do -s 1472 {host})",
    find_listener="Find the program with ss -ltnp '( sport = :10250 or sport = :10248 )'",
    get_permission="Run as root (if you are, lsattr shows whether {path} is immutable)",
    swap_off="Run swapoff -a and take swap out of /etc/fstab",
    use_cgroup_v2="Boot with systemd.unified_cgroup_hierarchy=1",
    match_cgroup_driver="Give the runtime and the kubelet the same driver (systemd where systemd runs, "
    "else cgroupfs)",
    enable_cgroups="Enable the cpu, cpuset, memory and pids controllers (on a Raspberry Pi, add "
    "cgroup_enable=memory to the kernel's command line and reboot), check that any cgroupRoot exists",
    allow_kernel_setting="Set the sysctl named above, or in a container make /proc/sys writable and "
    "provide /dev/kmsg",
    raise_file_limits="Run sysctl -w fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=524288",
)
WINDOWS = PlatformAdvice(
    set_clock="run `w32tm /resync`",
    show_time="[DateTime]::UtcNow",
    start_service="Start-Service {unit}",
    hosts_file=r"C:\Windows\System32\drivers\etc\hosts",
    show_route="Check this machine's routes (Test-NetConnection {host} -DiagnoseRouting)",
    try_large_packet="Find the largest packet that passes (ping -f -l 1472 {host})",
    find_listener="Find the program with Get-NetTCPConnection -State Listen -LocalPort 10250,10248",
    get_permission="Run as an administrator (if you are, close the program that holds {path} open)",
)
THIS_PLATFORM = {"linux": LINUX, "win32": WINDOWS}.get(sys.platform, PlatformAdvice())
