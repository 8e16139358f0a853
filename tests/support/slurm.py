"""A real Slurm: two compute nodes or more, and a login node with the controller."""

import os
import re

from support.launching import wait_until
from support.machines import make_machines, require_programs

# The nodes claim more CPUs than there are, so that jobs need not queue. Their GPUs are stand-ins
# that only Slurm counts.
CONFIG = """\
ClusterName=test
SlurmctldHost=node{nodes}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=node[0-{last}] CPUs=8 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, lab, nodes=2):
        munged, controller, daemon = require_programs(
            "slurm-wlm and munge", "munged", "slurmctld", "slurmd"
        )
        self.lab, folder = lab, lab.folder
        *self.nodes, self.login = make_machines(lab, nodes + 1)
        config = CONFIG.format(folder=folder, nodes=nodes, last=nodes - 1)
        lab.environment["SLURM_CONF"] = str(lab.write("slurm.conf", config))
        lab.write("gres.conf", "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (folder / "state").mkdir()
        lab.write("munge.key", os.urandom(64).hex()).chmod(0o600)

        self.login.start(
            *("--foreground", "--force", f"--key-file={folder}/munge.key"),
            *(
                f"--socket={folder}/munge.sock",
                "--pid-file=/run/munge.pid",
                "--seed-file=/run/seed",
            ),
            program=(munged,),
        )
        wait_until((folder / "munge.sock").exists)
        log = self.login.start("-D", program=(controller,)).expect("Running as primary controller")
        for node in self.nodes:
            node.start("-D", program=(daemon,))
        wait_until(
            lambda: self.ask("sinfo", "-hp", "main", "-t", "idle", "-o%D") == str(nodes),
            log.describe,
        )

    def ask(self, *command):
        return self.login.run(program=command).out.strip()

    def submit(self, *arguments):
        """Runs `xlaunch sbatch`, and returns once it has named the job."""
        command = self.login.start("sbatch", *arguments).expect("Log: ")
        number, log = re.fullmatch(r"Submitted batch job (\d+)\nLog: (.*)\n", command.out).groups()
        return SlurmJob(self, number, log, command)

    def sbatch(self, *arguments):
        number = self.ask("sbatch", "--parsable", *arguments)
        return SlurmJob(self, number, f"slurm-{number}.out")


class SlurmJob:
    def __init__(self, slurm, number, log, command=None):
        self.slurm, self.number, self.command = slurm, number, command
        self.log_path = slurm.lab.folder / log

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def field(self, name):
        return self.slurm.ask("squeue", "-h", "--states=all", "-j", self.number, "-O", name)

    def expect(self, text, count=1):
        wait_until(lambda: self.log.count(text) >= count, lambda: self.log)
        return self

    def finish(self, state="COMPLETED"):
        ends = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
        wait_until(lambda: self.field("State") in ends, lambda: self.log, interval=0.25)
        assert self.field("State") == state, self.log
        return self
