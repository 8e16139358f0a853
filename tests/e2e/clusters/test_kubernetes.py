"""The manifests' commands, on machines that have the names and variables which pods would have."""

import pytest
import yaml
from support.launching import Lab
from support.machines import make_machines
from support.places import PLACE
from support.product import ROOT


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


def manifest(name):
    return list(yaml.safe_load_all((ROOT / "configs/kubernetes" / name).read_text()))


def make_pods(lab, names, domain=""):
    pods = make_machines(lab, len(names), [f"{name}{domain} {name}" for name in names])
    for pod, name in zip(pods, names):
        pod.run(name, program=("hostname",))
    return pods


def train(lab, training, pods, template, variables):
    (container,) = template["spec"]["containers"]
    words, run = training.command(lab.folder / "run")
    lab.write("job.yaml", "".join(f"{n[2:]}: '{v}'\n" for n, v in zip(words[1::2], words[2::2])))
    own = {
        entry["name"]: entry["value"] for entry in container["env"] if entry["name"] != "HF_HOME"
    }
    assert container["envFrom"] == [{"secretRef": {"name": "xlaunch"}}]
    own |= {"XLAUNCH_JOB_TOKEN": "from the secret", "HOME": str(lab.folder / "absent")}
    assert container["command"][0] == "xlaunch"
    jobs = [pod.start(*container["command"][1:], env=own | v) for pod, v in zip(pods, variables)]
    for job in jobs:
        job.finish()
    return run


def test_an_indexed_job_needs_only_its_number_of_nodes(lab, training):
    service, job = manifest("indexed-job.yaml")
    template, count = job["spec"]["template"], job["spec"]["completions"]
    assert template["spec"]["subdomain"] == service["metadata"]["name"]
    names = [f"{job['metadata']['name']}-{index}" for index in range(count)]
    pods = make_pods(lab, names, f".{service['metadata']['name']}.default.svc.cluster.local")
    indices = [{"JOB_COMPLETION_INDEX": str(index)} for index in range(count)]
    training.check(train(lab, training, pods, template, indices), world_size=count)

    assert " 0/1 " in pods[1].run(PLACE, env=indices[1]).out
    pods[1].run("loose-1", program=("hostname",))
    refusal = pods[1].run("--nnodes", 2, PLACE, env=indices[1], status=2).err
    assert "this pod, loose-1, has no such name in a service" in refusal


def test_a_pytorch_jobs_rank_and_size_are_those_of_nodes(lab, training):
    (job,) = manifest("pytorch-job.yaml")
    pods = make_pods(lab, ["finetune-master-0", "finetune-worker-0"])
    shared = {"MASTER_ADDR": "finetune-master-0", "MASTER_PORT": "23456"}
    shared |= {f"PET_{name}": value for name, value in shared.items()}
    shared |= {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "2", "WORLD_SIZE": "2"}
    variables = [shared | {"RANK": rank, "PET_NODE_RANK": rank} for rank in "01"]
    template = job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    training.check(train(lab, training, pods, template, variables), world_size=4)
