"""An adapter is merged into, and goes on from, the very weights that it was trained on."""

import json
import shutil

import peft
import pytest
import torch
from support.families import make_kind
from support.mock_hub import REPO, MockHub
from support.plain_loop import load, mean_loss
from support.preparing import Workspace
from support.training import Job, export, make_model, make_rows

FOUR_BITS = {"load_in_4bit": True}


def merged_loss(job, source, *flags):
    export("--merge", source, job.folder / "merged", "--overwrite_output_dir", *flags)
    with torch.no_grad():
        return mean_loss(load(job.folder / "merged"), job.rows).item()


def qlora_job(folder, kind="llama", **settings):
    job = Job(folder, model=make_kind(folder / "model", kind), save_steps=6, **settings)
    job.settings |= {"eval_data_path": folder / "rows.jsonl", "lora_target_modules": "all-linear"}
    return job


@pytest.mark.filterwarnings("error:Unexpected keyword")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", FOUR_BITS | {"lora_modules_to_save": "embed_tokens"}),
        ("gpt2", FOUR_BITS | {"bnb_4bit_quant_type": "fp4", "bnb_4bit_use_double_quant": True}),
        ("falcon-40b", {"load_in_8bit": True}),
    ],
)
def test_a_merged_qlora_model_has_the_loss_that_was_reported(tmp_path, kind, settings):
    job = qlora_job(tmp_path, kind)
    run = job.run(2, tp_size=2, **settings)
    reported = pytest.approx(run.summary["eval_loss"], rel=2e-6)
    export(run.folder / "checkpoint-6", tmp_path / "adapter")
    assert merged_loss(job, run.folder) == reported
    assert merged_loss(job, tmp_path / "adapter") == reported
    further = job.run(model_name_or_path=tmp_path / "adapter", max_steps=1)
    assert further.summary["eval_loss_before"] == reported
    assert peft.PeftConfig.from_pretrained(run.folder).r == 8


def test_an_adapter_that_does_not_record_its_quantisation_still_merges_rightly(tmp_path):
    job = qlora_job(tmp_path)
    run = job.run(**FOUR_BITS)
    reported = pytest.approx(run.summary["eval_loss"], rel=2e-6)
    with torch.no_grad():
        plain = mean_loss(peft.AutoPeftModelForCausalLM.from_pretrained(run.folder), job.rows)
    assert plain.item() != reported
    assert merged_loss(job, run.folder, "--load_in_4bit=false") == pytest.approx(plain.item())

    # The first release stored the run's settings, but nothing in this file.
    config = json.loads((run.folder / "adapter_config.json").read_text())
    del config["auto_mapping"]
    (run.folder / "adapter_config.json").write_text(json.dumps(config))
    shutil.rmtree(run.folder / "checkpoint-6")
    assert merged_loss(job, run.folder) == reported

    shutil.copytree(run.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("[!a]*"))
    assert merged_loss(job, tmp_path / "bare", "--load_in_4bit") == reported


def test_a_base_folder_that_was_overwritten_is_not_taken_for_the_base(tmp_path):
    job = Job(tmp_path, use_peft=True, max_steps=1)
    run = job.run()
    make_model(job.model, max_shard_size="10KB")
    (job.model / "model.safetensors").unlink(missing_ok=True)
    export("--merge", run.folder, tmp_path / "same")

    make_model(job.model, seed=1)
    message = "holds other weights than it was trained on"
    assert message in export("--merge", run.folder, tmp_path / "other", status=2)
    assert message in job.refusal(model_name_or_path=run.folder)
    export("--merge", run.folder, tmp_path / "other", "--model_name_or_path", job.model)


def test_an_adapter_keeps_to_its_bases_commit_when_the_branch_moves(tmp_path):
    def files(seed):
        folder = make_model(tmp_path / f"model{seed}", seed=seed)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    hub, work = MockHub(files(0)), Workspace(tmp_path)
    work.variables |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.endpoint}
    rows = make_rows(5)
    job = Job(tmp_path, rows, REPO, use_peft=True, save_steps=3, shuffle=False)
    job.environment = work.variables
    try:
        run = job.run()
        assert peft.PeftConfig.from_pretrained(run.folder).revision == hub.commit
        hub.files, hub.commit = files(1), "2" * 40

        work.run("export", "--merge", run.folder, "merged")
        expected = peft.PeftModel.from_pretrained(load(tmp_path / "model0"), run.folder)
        loss = pytest.approx(mean_loss(expected, rows).item(), rel=1e-5)
        assert mean_loss(load(tmp_path / "merged"), rows).item() == loss
        assert job.run(adapter_name_or_path=run.folder, max_steps=1).column("loss")[0] == loss
        resumed = job.run(resume_from_checkpoint=run.folder / "checkpoint-3")
        torch.testing.assert_close(resumed.adapter, run.adapter, rtol=0, atol=0)

        newer = job.run(adapter_name_or_path=run.folder, model_revision="main", max_steps=1)
        assert peft.PeftConfig.from_pretrained(newer.folder).revision == "2" * 40
    finally:
        hub.stop()
