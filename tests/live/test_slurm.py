"""A real slurmctld, with five slurmd whose GPUs are empty files."""

import getpass
import ipaddress
import json
import os
import re
import socket
import tempfile
from pathlib import Path

import pytest
from live.daemons import Daemons, free_ports, program, rubick_opt, run

from rubick_opt import Job, WorkerGroup, load, solve
from rubick_opt.integrations.slurm import import_slurm, sbatch_arguments

INSTALL = "apt-get install munge slurmctld slurmd slurm-client"
NODES = {"a1": "a100", "a2": "a100", "a3": "a100", "v1": "v100", "v2": "v100"}
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
TopologyPlugin=topology/tree
PartitionName=train Nodes=ALL Default=YES PriorityTier=2
PartitionName=spare Nodes=ALL PriorityTier=0
PartitionName=old Nodes=v[1-2] PriorityTier=1
"""
SCRIPT = """#!/bin/sh
touch ran-$SLURM_JOB_ID ran-${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
exec sleep 300
"""
TOPOLOGY = "SwitchName=s0 Nodes=a[1-2]\nSwitchName=s1 Nodes=a3,v[1-2]\nSwitchName=top Switches=s[0-1]\n"


class Cluster(Daemons):
    def __call__(self, *command):
        return run(*command, env=self.env, cwd=self.folder)

    def show(self, *options):
        kinds = ("node", "job", "partition", "reservation", "topology", "config")
        return "".join(self("scontrol", *options, "show", kind) for kind in kinds)

    def submit(self, *arguments):
        return self("sbatch", "--parsable", "--output=/dev/null", *arguments, "job.sh").strip()

    def field(self, job, letter):
        return self("squeue", "--noheader", f"--jobs={job}", f"--format=%{letter}").strip()

    def devices(self, job):
        """Once the script runs: the GPUs on each node, by Slurm's own account."""
        self.wait_for((self.folder / f"ran-{job}").exists)
        found = re.findall(r" Nodes=(\S+) CPU_IDs.* GRES=gpu:\w+:(\d+)", self("scontrol", "-d", "show", "job", job))
        return {
            node: int(gpus) for nodes, gpus in found for node in self("scontrol", "show", "hostnames", nodes).split()
        }

    def clear(self):
        self("scancel", f"--user={getpass.getuser()}")
        self.wait_for(lambda: not self("squeue", "--noheader"))


@pytest.fixture(scope="module")
def daemons():
    host = socket.gethostname()
    # Slurm listens on the address of the host's name, or else on every address.
    address = socket.gethostbyname(host)
    assert ipaddress.ip_address(address).is_loopback, f"{host} must name a loopback address"
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are too private for munge's socket
        folder, host, (port, *ports) = Path(name), host.partition(".")[0], free_ports(1 + len(NODES))
        folder.chmod(0o755)
        lines = [
            f"NodeName={node} NodeHostname={host} NodeAddr={address} Port={own} Gres=gpu:{gpu}:4 "
            "Sockets=1 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=256000"
            for (node, gpu), own in zip(NODES.items(), ports)
        ]
        files = {
            "slurm.conf": "\n".join(lines)
            + CONFIGURATION.format(host=host, address=address, port=port, user=getpass.getuser(), folder=folder),
            "gres.conf": "".join(
                f"NodeName={n} Name=gpu Type={gpu} File={folder}/gpu[0-3]\n" for n, gpu in NODES.items()
            ),
            "topology.conf": TOPOLOGY,
            "job.sh": SCRIPT,
            "munge.key": os.urandom(64).hex(),
        }
        for file, text in (files | {f"gpu{index}": "" for index in range(4)}).items():
            (folder / file).write_text(text)
        (folder / "munge.key").chmod(0o600)
        with Cluster(folder, {"PATH": os.environ["PATH"], "SLURM_CONF": str(folder / "slurm.conf")}) as slurm:
            own = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
            munged = program("munged", INSTALL)
            slurm.start("munged", munged, "--foreground", f"--socket={folder}/munge.socket", "--origin=127.0.0.1", *own)
            slurm.wait_for((folder / "munge.socket").exists)
            slurm.start("slurmctld", program("slurmctld", INSTALL), "-D")
            for node in NODES:
                (folder / node).mkdir()
                slurm.start(node, program("slurmd", INSTALL), "-D", "-N", node)
            slurm.wait_for(lambda: set(slurm("sinfo", "--noheader", "--format=%T").split()) == {"idle"})
            yield slurm


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons.clear()


def decide(slurm):
    instance = rubick_opt("import", "slurm", stdin=slurm.show("-d"))
    return json.loads(instance), json.loads(rubick_opt("solve", "--json", stdin=instance))


def export(decision):
    return json.loads(rubick_opt("export", "sbatch", "--json", stdin=json.dumps(decision)))


def gpus_by_node(assignment):
    each = [group["resources"]["gpu"] for group in assignment["workers"] for _ in range(group["count"])]
    return dict(zip(assignment["nodes"], each))


def fill(slurm):
    """Slurm starts whatever fits, so jobs wait only behind one that holds every node."""
    job = slurm.submit("--nodes=5", "--gres=gpu:4", "--partition=spare", "--comment=rubick-opt preemptible=yes")
    slurm.devices(job)
    return job


def test_exported_arguments_run_on_the_chosen_nodes(slurm):
    blocker = fill(slurm)
    name = 'it\'s $(touch hacked); "x" Partition=old'
    queued = [
        slurm.submit("--gpus=8", "--cpus-per-gpu=4", f"--job-name={name}"),
        slurm.submit("--partition=train", "--nodes=2", "--ntasks-per-node=2", "--gpus-per-task=v100:1", "--time=30"),
        slurm.submit("--gres=gpu:2", "--comment=rubick-opt model=gpt2 global_batch=32 max_gpus=4"),
    ]
    held = [slurm.submit("--gres=gpu:1", option) for option in ("--hold", f"--dependency=afterok:{queued[0]}")]
    _, decision = decide(slurm)
    waiting = {entry["job"].split(":")[0]: (entry["action"], entry["cause"]) for entry in decision["waiting"]}
    assert [waiting.pop(job) for job in held] == [("wait", "held")] * 2
    assert {job: action for job, (action, _) in waiting.items()} == {blocker: "preempt"}
    assert len(decision["assignments"]) == 3

    slurm("scancel", *queued, *held)
    slurm(*export(decision)["stops"][0]["command"])
    for entry in decision["assignments"]:
        line = rubick_opt("export", "sbatch", "--job", entry["job"], stdin=json.dumps(decision)).strip()
        job = slurm("sh", "-c", f"sbatch --parsable --output=/dev/null {line} job.sh").strip()
        assert slurm.devices(job) == gpus_by_node(entry)
        assert len({NODES[node] for node in entry["nodes"]}) == 1
        assert slurm.field(job, "j") == entry["metadata"]["slurm"]["name"]
    assert decision["assignments"][0]["metadata"]["slurm"]["name"] == name

    # What now runs is where the next round finds it, and it stays.
    assert [entry["action"] for entry in decide(slurm)[1]["assignments"]] == ["keep"] * 3


def test_queued_jobs_are_pinned_in_place(slurm):
    fill(slurm)
    slurm.submit("--gpus=6")
    slurm.submit("--gres=gpu:3", "--array=1-2", "--partition=train", "--exclude=a1")
    _, decision = decide(slurm)
    exported = export(decision)
    assert len(exported["starts"]) == 3
    for command in [pin for each in exported["starts"] for pin in each["pin"]] + [
        each["command"] for each in exported["stops"]
    ]:
        slurm(*command)
    for entry, start in zip(decision["assignments"], exported["starts"]):
        assert set(slurm.devices(start["queued_as"])) == set(entry["nodes"])


def test_unlike_workers_become_a_heterogeneous_job(slurm):
    groups = [WorkerGroup({"gpu": 3, "cpu": 6, "memory_gb": 10}, 2, "a100"), WorkerGroup({"gpu": 1}, 1, "v100")]
    instance = import_slurm(slurm.show("-d").encode()).instance.replace(jobs=[Job("mixed", workers=groups)])
    (entry,) = solve(instance).assignments
    job = slurm.submit(*sbatch_arguments(entry))
    assert slurm.devices(job) == dict(zip(entry.nodes, (3, 3, 1)))


def test_every_format_gives_the_same_cluster(slurm):
    fragile = "--no-requeue", "--comment=rubick-opt preemptible=yes"
    running = [
        slurm.submit("--gres=gpu:3", "--nodelist=a1", "-c4", *fragile),
        slurm.submit("--gpus=v100:8", "--partition=old"),
    ]
    for job in (*running, slurm.submit("--nodelist=a2", "-c6", "--mem=10G")):
        slurm.devices(job)
    slurm("scontrol", "update", "NodeName=a1,a3", "State=drain", "Reason=fan State=IDLE Gres=gpu:9")
    slurm.submit("--gpus=2", "--partition=old", "-n2", "-c4")
    slurm.submit("--gres=gpu:1", "--hold")
    rest = [slurm.folder / "topology.conf", slurm("scontrol", "show", "partition").encode()]
    outputs = [[slurm.show(*options).encode()] for options in (["-d"], ["-d", "--oneliner"], [], ["--oneliner"])]
    outputs.append([slurm("squeue", "--json").encode(), *rest, slurm("sinfo", "--json").encode()])
    slurm("scontrol", "update", "NodeName=a1,a3", "State=resume")
    for sources in outputs:
        instance = load(import_slurm(*sources).instance.to_dict())
        nodes = {node.name: (node.gpu_type, node.rack, node.cordoned, node.used) for node in instance.nodes}
        assert nodes == {
            "a1": ("a100", "s0", True, {}),
            "a2": ("a100", "s0", False, {"cpu": 6, "memory_gb": 10}),
            "a3": ("a100", "s1", True, {}),
            "v1": ("v100", "s1", False, {}),
            "v2": ("v100", "s1", False, {}),
        }
        assert instance.jobs[0].disruption == "none"
        decision = solve(instance)
        assert [(entry.action, entry.nodes) for entry in decision.assignments] == [
            ("keep", ("a1",)),
            ("keep", ("v1", "v2")),
        ]
        assert [entry.cause for entry in decision.waiting] == [
            "no_room",
            "held",
        ]  # a2 is free, but in another partition
        assert instance.plans_of(instance.jobs[2])[0].workers[0].resources == {
            "gpu": 2,
            "cpu": 8,
            "memory_gb": 8000 / 1024,
        }
