"""Test hosts in network namespaces of their own, joined by a switch that leads nowhere else."""

import shutil
import subprocess
from pathlib import Path

from support.launching import QUICK_LOSS, Etcd, wait_until
from support.product import XLAUNCH, require


class Host:
    """Its namespaces last as long as one process does, so nothing outlives a test."""

    def __init__(self, lab, name, address):
        self.name, self.address = name, address
        holder = lab.start(
            *("--net", "--uts", "sh", "-c", 'hostname "$0" && exec sleep 900', name),
            program=("unshare",),
        )
        self.pid = holder.pid
        wait_until(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n", holder.describe)
        self.prefix = ("nsenter", "--target", str(self.pid), "--net", "--uts")
        self.ip("link set lo up")

    def ip(self, *commands):
        batch = "\n".join(commands)
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=batch, text=True, check=True)


class Network:
    def __init__(self, lab, size):
        tools = all(shutil.which(tool) for tool in ("ip", "unshare", "nsenter"))
        require(tools, "needs ip, unshare and nsenter")
        allowed = subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
        require(allowed, "needs root, for network namespaces")

        self.switch = Host(lab, "switch", "10.77.0.254")
        self.switch.ip(
            "link add br0 type bridge",
            f"address add {self.switch.address}/24 dev br0",
            "link set br0 up",
        )
        self.hosts = [Host(lab, f"node{index}", f"10.77.0.{index + 1}") for index in range(size)]
        for host in self.hosts:
            self.switch.ip(
                f"link add {host.name} type veth peer name eth0 netns {host.pid}",
                f"link set {host.name} master br0 up",
            )
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")

    def cut(self, host):
        """Its packets vanish from now on, and neither side is told."""
        self.switch.ip(f"link set {host.name} nomaster")

    def heal(self, host):
        self.switch.ip(f"link set {host.name} master br0")


class Cluster:
    """Three hosts, and the flags by which their launchers meet."""

    def __init__(self, lab, backend):
        self.lab, self.backend = lab, backend
        self.network = Network(lab, 3)
        self.endpoint = f"{self.network.hosts[0].address}:29400"
        if backend == "etcd":
            switch = self.network.switch
            self.endpoint = Etcd(lab, switch.address, switch.prefix).ready().endpoint

    def start(self, index, *arguments, nodes="3", program=XLAUNCH, last_call=0):
        return self.lab.start(
            *("--nnodes", nodes, "--rdzv-backend", self.backend, "--rdzv-endpoint", self.endpoint),
            *("--rdzv-conf", f"{QUICK_LOSS},last_call_timeout={last_call}", "--node-rank", index),
            *arguments,
            program=(*self.network.hosts[index].prefix, program),
        )
