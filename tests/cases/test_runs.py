"""The five reported jobs, with their own settings, on small models of the same families."""

import json
import math

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import reports
from support.desk import SAMPLES, VOCABULARY, read_recipe, read_rows
from support.launching import free_port
from support.plain_loop import load, mean_loss
from support.product import BUILD, shared
from support.training import Run, write_rows
from support.watching import call, rank_rows, top
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

EVERY_STEP = "--logging_steps 1"


def inputs(desk, name):
    """The recipe's model, and flags for that and for the recipe's way of reading rows."""
    recipe = read_recipe(f"configs/cases/{name}.yaml")
    model = desk.stand_in(recipe["model_name_or_path"])
    flags = ["--model_name_or_path", recipe["model_name_or_path"]]
    if "column_templates" in recipe:
        flags += ["--column_templates", json.dumps(recipe["column_templates"])]
    return model, flags


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def whole(ids):
    return {"input_ids": ids, "labels": ids}


def plain(tokenizer, texts):
    return [whole([*ids, tokenizer.eos_token_id]) for ids in tokenizer(texts).input_ids]


def token_count(examples):
    return sum(len(example["input_ids"]) for example in examples)


@torch.no_grad()
def loss_of(model, examples):
    return mean_loss(model, examples).item()


def on_nodes(desk, count, workers, folder, *arguments):
    """One launcher for each node, all on loopback."""
    words = desk.words(*arguments, "--output_dir", folder)
    place = ("--nnodes", count, "--nproc_per_node", workers, "--master_port", free_port())
    nodes = [desk.start(*place, "--node_rank", rank, "train", *words) for rank in range(count)]
    for node in nodes:
        node.finish()
    return Run(desk.folder / folder, stderr=nodes[0].err)


def test_case_1_gives_one_run_under_all_four_launch_files(desk):
    model, flags = inputs(desk, "1-consults")
    samples = read_rows(SAMPLES / "consults.json")
    records = [row | {"CONSULTID": f"{i:05}"} for i, row in enumerate(samples * 10)]
    data = desk.write("consults.json", json.dumps(records, indent=4))
    job = (flags, "--data_path", data, *reports.consults(), "--global_batch_size 2", EVERY_STEP)

    def as_example(row):
        system = "Consult {CONSULTID}. Age {AGE_AT_CONSULT}, gender {GENDER}, "
        system += "diagnosis {DIAGNOSIS_CODE}."
        turns = {"system": system.format(**row), "user": row["PCP_MESSAGE"]}
        turns["assistant"] = row["SR_MESSAGE"]
        chat = [{"role": role, "content": content} for role, content in turns.items()]
        return whole(tokenizer.apply_chat_template(chat)["input_ids"][:128])

    tokenizer = tokenizer_of(model)
    trained = desk.examples(*job)
    held_out = [example for example in map(as_example, records) if example not in trained]
    assert (len(trained), len(held_out)) == (80, 20)

    runs = {}
    for name in "single", "multi_gpu", "deepspeed_stage0", "fsdp":
        # As typed in the report, where it reached the script and not the launcher.
        late = "--num_processes 2" if name != "single" else ""
        launch = ("--cpu --config_file", shared(f"cases/1-{name}.yaml"))
        runs[name] = desk.train(name, *launch, "train", *job, late)
        if name == "single":
            desk.environment["NCCL_P2P_DISABLE"] = "1"
    layouts = [(run.summary["world_size"], run.summary["strategy"]) for run in runs.values()]
    assert layouts == [(1, "ddp"), (2, "ddp"), (2, "ddp"), (2, "zero2")]

    for run in runs.values():
        assert run.column("loss") == pytest.approx(runs["single"].column("loss"), rel=2e-3)
        # The report's script saw half of its data in an epoch, and learnt padding.
        assert run.summary["tokens"] == 3 * token_count(trained)
        epochs = {line["step"]: line["eval_loss"] for line in run.metrics if "eval_loss" in line}
        assert list(epochs) == [40, 80, 120]
        assert run.summary["eval_loss_before"] > epochs[40] > epochs[80] > epochs[120]
        assert loss_of(load(run.folder), held_out) == pytest.approx(epochs[120], rel=2e-3)
        assert tokenizer_of(run.folder).chat_template == tokenizer.chat_template
    rates = runs["fsdp"].column("learning_rate")
    assert [rates[i] for i in (0, 50, 100, 110)] == pytest.approx([0, 2.5e-5, 5e-5, 2.5e-5])


def test_case_2_shares_its_work_among_ranks_and_shows_each(desk):
    model, flags = inputs(desk, "2-qlora")
    # Short rows beside a long one make few micro-batches, which keeps 250 updates quick.
    notes = [row["text"] for row in read_rows(SAMPLES / "notes.jsonl")]
    # Copies of a row would not be held out, so each has a number.
    rows = [{"text": f"{note[:7]}{i:02}"} for i in range(32) for note in notes]
    rows[-2:] = [{"text": " ".join(notes)}] * 2
    job = (flags, "--data_path", write_rows(desk.folder / "notes.jsonl", rows), EVERY_STEP)
    # On a V100 the plan and the workers turn bf16 into this.
    settings = [text.replace("--bf16", "--fp16") for text in reports.qlora()]

    run = desk.train("one", "train", *job, *settings)
    assert (run.summary["step"], run.summary["precision"]) == (250, "fp16")
    assert run.checkpoints == [*range(4, 250, 4), 250]
    assert run.summary["eval_loss"] < run.summary["eval_loss_before"] - 0.2
    adapted = peft.PeftModel.from_pretrained(load(model), run.folder)
    config = adapted.peft_config["default"]
    assert (config.r, config.lora_alpha, config.lora_dropout) == (8, 16, 0.05)
    # The report's script wrapped its model twice.
    assert all(name.count("lora_") == name.count("base_model.") == 1 for name in run.adapter)
    examples = plain(tokenizer_of(run.folder), [row["text"] for row in rows[:10]])
    assert loss_of(adapted, examples) < loss_of(load(model), examples) - 0.2

    # As reported, four ranks make the same number of steps over four times the data, and say so.
    few = "--max_steps 2 --save_strategy no --lr_scheduler_type constant"
    more = desk.train("more", "--num_processes 4 train", *job, *settings, few)
    assert "--global_batch_size" in more.stderr
    assert more.summary["global_batch_size"] == 256
    # The recipe divides the same data among them instead.
    recipe = ("train configs/cases/2-qlora.yaml", *job, few)
    alone, four = (desk.train(f"recipe{n}", f"--num_processes {n}", *recipe) for n in (1, 4))
    assert four.summary["tokens"] == alone.summary["tokens"] < more.summary["tokens"] / 3
    assert four.column("loss") == pytest.approx(alone.column("loss"), rel=1e-3)
    assert [row[0] for row in rank_rows(top(four.folder))] == ["0", "1", "2", "3"]
    assert "efficiency" in call("report", alone.folder, four.folder, "--output", "-").stdout.lower()


def test_case_3_trains_from_pickled_weights_on_the_answers_alone(desk):
    model, flags = inputs(desk, "3-instructions")
    torch.save(load(model).half().state_dict(), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    samples = read_rows(SAMPLES / "instructions-zh.json")
    data = desk.write("rows.json", json.dumps(samples * 160, ensure_ascii=False))
    job = (flags, "--data_path", data, *reports.instructions())

    def as_example(row):
        given = "输入：{input}\n" if row["input"] else ""
        prompt = tokenizer(f"指令：{{instruction}}\n{given}回答：\n".format(**row)).input_ids
        answer = [*tokenizer(row["output"]).input_ids, tokenizer.eos_token_id]
        return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}

    def cache_entries():
        return {path: path.stat().st_ino for path in desk.folder.glob("cache/examples/*")}

    tokenizer = tokenizer_of(model)
    examples = list(map(as_example, samples))
    assert desk.examples(*job) == examples * 160
    tokenized = cache_entries()

    run = desk.train("out", f"--nproc_per_node=4 --master_port={free_port()} train", *job)
    assert cache_entries() == tokenized != {}
    summary = run.summary
    assert (summary["strategy"], summary["dp_shard_size"], summary["step"]) == ("zero3", 4, 10)
    assert loss_of(load(run.folder), examples) < loss_of(load(model), examples) - 0.02
    assert all(tensor.dtype == torch.float16 for tensor in run.weights.values())
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx(run.column("loss"))

    # The library that ran out of memory had built its optimizer on the whole model.
    for shard in (run.folder / "checkpoint-10").glob("shard-*"):
        moments = [t.numel() for name, t in load_file(shard).items() if name.startswith("exp_avg/")]
        assert sum(moments) == pytest.approx(summary["parameters"] / 4, rel=0.05)


def test_case_4_trains_an_adapter_on_three_nodes_at_a_batch_of_nine(desk):
    model, flags = inputs(desk, "4-lora-offload")
    rows = [
        {"instruction": "Say it again.", "input": row["text"] * (i % 2), "output": row["text"]}
        for i, row in enumerate(read_rows(SAMPLES / "notes.jsonl")[:9])
    ]
    desk.serve("yahma/alpaca-cleaned", {"rows.json": rows * 40})
    job = (flags, "--dataset_name yahma/alpaca-cleaned", *reports.lora_offload(), EVERY_STEP)
    run = on_nodes(desk, 3, 1, "out", *job)

    summary = run.summary
    assert (summary["world_size"], summary["global_batch_size"], summary["step"]) == (3, 9, 40)
    assert (summary["strategy"], summary["precision"]) == ("zero3", "fp32")
    assert "optimizer on the host, weights on the host" in run.stderr
    assert all(summary["seconds"][phase] > 0 for phase in ("forward", "backward", "optimizer"))
    alone = desk.train("alone", "train", *job, "--gradient_accumulation_steps 9")
    assert run.column("loss") == pytest.approx(alone.column("loss"), rel=1e-4)

    def as_text(row):
        given = "Given: {input}\n" if row["input"] else ""
        return f"Task: {{instruction}}\n{given}Answer: {{output}}".format(**row)

    examples = plain(tokenizer_of(run.folder), list(map(as_text, rows)))
    assert summary["tokens"] == 40 * token_count(examples)
    adapted = peft.PeftModel.from_pretrained(load(model), run.folder)
    assert len(run.adapter) == 2 * 4 * 2
    assert loss_of(adapted, examples) < loss_of(load(model), examples) - 0.2


def test_case_4_grows_the_embeddings_and_reports_perplexity(desk):
    _, flags = inputs(desk, "4-new-tokens")
    data = write_rows(desk.folder / "rows.jsonl", read_rows(SAMPLES / "marked.jsonl") * 40)
    held_out = SAMPLES / "marked-held-out.jsonl"
    job = (flags, "--data_path", data, "--eval_data_path", held_out, *reports.new_tokens())
    run = on_nodes(desk, 2, 1, "out", *job, EVERY_STEP)

    summary = run.summary
    assert (summary["global_batch_size"], summary["step"]) == (32, 30)
    # WarmupLR rises with the logarithm, towards the flag's rate rather than the file's.
    assert run.column("learning_rate")[-1] == pytest.approx(5e-6 * math.log(29) / math.log(100))
    tokenizer, model = tokenizer_of(run.folder), load(run.folder)
    assert tokenizer("<ASK></REPLY>").input_ids == [VOCABULARY, VOCABULARY + 3]
    assert model.lm_head.out_features == len(tokenizer) == VOCABULARY + 4
    loss = loss_of(model, plain(tokenizer, [row["input"] for row in read_rows(held_out)]))
    assert summary["eval_perplexity"] == pytest.approx(math.exp(loss), rel=0.01)
    assert summary["eval_loss"] < summary["eval_loss_before"]


def test_case_5_combines_replicas_shards_and_tensor_parallelism(desk):
    model, flags = inputs(desk, "5-mesh")
    data = SAMPLES / "four-rows.jsonl"
    job = ("train", flags, "--data_path", data, EVERY_STEP)
    alone = desk.train("alone", *job, "--fp16 --max_length 128")
    reported = desk.train("reported", "--nproc_per_node 8", *job, *reports.mesh())
    # What the report really wanted, and on a back end that is not xlaunch's.
    desk.environment["XLAUNCH_PLUGIN"] = str(BUILD / "tests/libplugin.so")
    wanted = desk.train("wanted", "--nproc_per_node 4", *job, *reports.mesh(dp_shard_size=1))
    assert wanted.stderr.count("the plug-in serves a group of 2") == 4 * 2

    examples = plain(tokenizer_of(model), [row["text"] for row in read_rows(data)])
    before = loss_of(load(model), examples)
    assert alone.column("loss")[0] == pytest.approx(before, rel=1e-3)
    for run, layout in (reported, ["zero3", 2, 2, 2]), (wanted, ["ddp", 2, 1, 2]):
        names = "strategy", "dp_replicate_size", "dp_shard_size", "tp_size"
        assert [run.summary[name] for name in names] == layout
        # Upstream scales these by a factor that depends on the tensor axis.
        assert run.column("loss") == pytest.approx(alone.column("loss"), rel=1e-3)
        assert run.column("grad_norm") == pytest.approx(alone.column("grad_norm"), rel=1e-2)
        assert run.summary["tokens"] == 3 * token_count(examples)
        assert loss_of(load(run.folder), examples) < before - 0.01


@pytest.mark.parametrize(
    ("path", "fault"),
    [("absent.so", "cannot be loaded"), (BUILD / "tests/libfaulty-network.so", "lacks xlaunch_")],
)
def test_a_library_that_is_no_plug_in_is_refused_once(desk, path, fault):
    errors = desk.call("--num_processes 2 test", status=2, env={"XLAUNCH_PLUGIN": str(path)}).stderr
    assert errors.count(f'XLAUNCH_PLUGIN="{path}" {fault}') == 1
