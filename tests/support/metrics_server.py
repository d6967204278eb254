"""A stand-in for metrics-server, which neither conda-forge nor Debian has. It runs on a control-plane host."""

import sys

# What metrics-server does without --kubelet-insecure-tls: it dials the address, and trusts only the cluster's CA.
_SCRAPE = """
import ssl, sys, urllib.request
context = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
context.load_cert_chain(*(f"/etc/kubernetes/pki/apiserver-kubelet-client.{kind}" for kind in ("crt", "key")))
print(urllib.request.urlopen(f"https://{sys.argv[1]}:10250/metrics/resource", context=context).read().decode())
"""


def scrape(cluster, machine):
    return cluster.host.run(sys.executable, "-c", _SCRAPE, machine.ip)


def is_verified(cluster, machine):
    return "resource_scrape_error" in scrape(cluster, machine).stdout
