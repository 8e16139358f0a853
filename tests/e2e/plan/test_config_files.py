"""Each key of another tool is honoured, named as without effect, or refused with its place."""

import json

import pytest
import yaml
from transformers import TrainingArguments

DEEPSPEED = """{
  // sharding
  "zero_optimization": {
    "stage": 2, /* not
    three */ "reduce_bucket_size": 5e8
  },
  "train_micro_batch_size_per_gpu": 2e0,
  "gradient_clipping": false
}
"""


def accelerate_file(planner, kind, section, top="", **keys):
    lines = "".join(f"  {name}: {value}\n" for name, value in keys.items())
    text = f"distributed_type: {kind}\nnum_processes: 4\n{section}:\n{lines}{top}"
    return ["--config_file", planner.write("launch/accelerate.yaml", text)]


@pytest.mark.parametrize(
    ("newline", "encoding"),
    [("\n", "utf-8"), ("  \r\n", "utf-8-sig"), ("\r", "utf-8")],
)
def test_a_file_gives_the_same_values_and_lines_however_it_was_saved(planner, newline, encoding):
    (planner.folder / "ds.json").write_bytes(DEEPSPEED.replace("\n", newline).encode(encoding))
    plan = planner.plan("--num_processes 2 --deepspeed ds.json")
    assert (plan["strategy"], plan["global_batch_size"], plan.value("max_grad_norm")) == (
        "zero2",
        4,
        0,
    )
    assert plan.source("strategy") == "ds.json:4: zero_optimization.stage"
    assert plan.source("max_grad_norm") == "ds.json:8: gradient_clipping"
    [idle] = plan["without_effect"]
    assert (idle["name"], idle["source"]) == ("zero_optimization.reduce_bucket_size", "ds.json:5")
    assert "zero_optimization.reduce_bucket_size" in plan.stderr


def test_flag_beats_recipe_beats_deepspeed_beats_accelerate(planner):
    name = "gradient_accumulation_steps"
    planner.write("launch/ds.json", json.dumps({name: 3}))
    planner.write("job.yaml", f"{name}: 4\n")
    steps = {name: 2}
    layers = [
        (accelerate_file, steps, []),
        (accelerate_file, steps | {"deepspeed_config_file": "ds.json"}, []),
        (accelerate_file, steps | {"deepspeed_config_file": "ds.json"}, ["job.yaml"]),
        (accelerate_file, steps, ["job.yaml", f"--{name}", "5"]),
    ]
    for expected, (write, keys, flags) in enumerate(layers, start=2):
        plan = planner.plan(write(planner, "DEEPSPEED", "deepspeed_config", **keys), flags)
        assert plan["global_batch_size"] == 8 * 4 * expected
        assert ("overrides" in plan.stderr) == (expected > 2)


def test_a_launch_flag_beats_the_recipe(planner):
    planner.write("job.yaml", "strategy: zero1\nbf16: true\n")
    plan = planner.plan(
        "job.yaml --num_processes 2 --use_deepspeed --zero_stage 3 --mixed_precision fp16"
    )
    assert (plan["strategy"], plan["precision"]) == ("zero3", "fp16")
    assert "--zero_stage=3 overrides job.yaml:1: strategy=zero1" in plan.stderr


@pytest.mark.parametrize("line", ["bf16: true", "mixed_precision: bf16"])
def test_a_precision_flag_beats_the_recipe_under_any_name(planner, line):
    planner.write("job.yaml", line)
    assert planner.plan("job.yaml --fp16 False")["precision"] == "bf16"
    assert planner.plan("job.yaml --bf16 False")["precision"] == "fp32"
    plan = planner.plan("job.yaml --fp16")
    assert plan["precision"] == "fp16"
    assert "--fp16=true overrides job.yaml:1" in plan.stderr


@pytest.mark.parametrize(
    ("kind", "section", "key", "hint"),
    [
        ("FSDP", "fsdp_config", "fsdp_ofload_params", "did you mean fsdp_offload_params?"),
        ("FSDP", "fsdp_config", "shardng_strategy", "did you mean fsdp_sharding_strategy?"),
        ("FSDP", "parallelism_config", "tp_size", "did you mean parallelism_config_tp_size?"),
        ("DEEPSPEED", "deepspeed_config", "stage", "did you mean zero_stage?"),
        ("DEEPSPEED", "deepspeed_config", "train_batch_size", "belong in the file"),
        (
            "DEEPSPEED",
            "deepspeed_config",
            "gradient_acumulation_steps",
            "did you mean gradient_accumulation_steps?",
        ),
        ("FSDP", "fsdp_config", "gradient_accumulation_steps", "move it under `deepspeed_config:`"),
        ("FSDP", "fsdp_config", "mixed_precision", "remove its indent"),
        ("MULTI_GPU", "dynamo_config", "magic", "remove it"),
    ],
)
def test_a_key_that_accelerate_passes_over_stops_train_but_no_script(
    planner, kind, section, key, hint
):
    file = accelerate_file(planner, kind, section, **{key: 2})
    for command in "plan", "train":
        [line] = planner.call("-q --cpu", file, command, status=2).stderr.splitlines()
        assert f":4: {key} is not a key of accelerate's {section}; " in line
        assert hint in line
    script = planner.call("-q --cpu", file, "--no_python echo started")
    assert script.stdout.count("started") == 4
    assert hint in script.stderr


def test_a_key_that_only_tunes_another_engine_is_listed(planner):
    assert planner.plan(accelerate_file(planner, "MULTI_GPU", "ipex_config", ipex=True)).idle == {
        "ipex"
    }


def test_deepspeeds_keys_are_not_dropped_when_it_is_off(planner):
    def file(**keys):
        return accelerate_file(planner, "MULTI_GPU", "deepspeed_config", **keys)

    steps = file(gradient_accumulation_steps=16)
    assert "=16 counts only under DeepSpeed" in planner.refusal(steps)
    assert planner.plan(steps, "--gradient_accumulation_steps 2")["global_batch_size"] == 64
    assert planner.plan(file(gradient_accumulation_steps=1))["global_batch_size"] == 32
    assert planner.plan("--gradient_clipping 0.5").value("max_grad_norm") == 0.5
    assert "add --use_deepspeed" in planner.refusal("--deepspeed_config_file ds.json")


def test_a_key_outside_its_section_is_sent_there(planner):
    file = accelerate_file(planner, "FSDP", "fsdp_config", top="fsdp_sharding_strategy: 2\n")
    assert ":4: fsdp_sharding_strategy belongs under `fsdp_config:`" in planner.refusal(file)


def test_accelerates_file_survives_being_loaded_and_saved_by_python(planner):
    text = "distributed_type: NO\nmixed_precision: no\nmain_process_port: None\ngpu_ids: '[0]'\n"
    path = planner.write("a.yaml", yaml.safe_dump(yaml.safe_load(text)))
    assert "distributed_type: false" in path.read_text()
    expected = {"world_size": 1, "precision": "fp32"}
    assert planner.plan("--config_file a.yaml").pick(expected) == expected


def test_a_markdown_fence_gets_the_parsers_error(planner):
    planner.write("job.yaml", "```yaml\nmax_steps: 1\n```\n")
    assert "job.yaml:1:1: broken YAML" in planner.refusal("job.yaml")
    planner.write("ds.json", "```json\n{}\n```\n")
    assert "ds.json:1:1: " in planner.refusal("--deepspeed ds.json")


def test_files_may_have_any_line_ends_comments_and_last_commas(planner):
    planner.write("job.yaml", "# mine\rmax_steps: 1_000\rdeepspeed: ds.json\r")
    planner.write("ds.json", '\n{"zero_optimization": {\n"stage": 3, // }\n},\n"_note": ",}",\n}\n')
    plan = planner.plan("--num_processes 2 job.yaml")
    assert (plan["total_steps"], plan.source("max_steps")) == (1000, "job.yaml:2")
    assert plan["strategy"] == "zero3"
    assert plan.source("strategy") == "ds.json:3: zero_optimization.stage"

    planner.write("job.yaml", "seed: 1\nmax_steps:\u00a05\nbf16: true\n")
    assert "job.yaml:2: broken YAML, with a no-break space" in planner.refusal("job.yaml")
    planner.write("job.yaml", "num_processes: 2\n")
    assert "num_processes says how to launch" in planner.refusal("job.yaml")


def test_older_and_rarer_spellings_are_understood(planner):
    config = {
        "fp16": {"enabled": True, "min_loss_scale": 1e-10},
        "scheduler": {"type": "WarmupLR", "params": {"total_num_steps": "auto"}},
        "compression_training": {"weight_quantization": {"shared": {"enabled": False, "bits": 8}}},
    }
    flags = "--no_shuffle --no-remove-unused-columns --optim adamw_hf --resume_from_checkpoint None"
    plan = planner.plan(flags, "--deepspeed", config)
    expected = {"shuffle": False, "min_loss_scale": 1e-10, "warnings": []}
    assert plan.pick(expected) == expected
    assert {"scheduler.params.total_num_steps", "remove-unused-columns"} < plan.idle

    sharding = {"sharding_strategy": "ShardingStrategy._HYBRID_SHARD_ZERO2"}
    plan = planner.plan("--nnodes 2 --nproc_per_node 4 --fsdp --fsdp_config", sharding)
    assert (plan["strategy"], plan["dp_replicate_size"]) == ("zero2", 2)


def test_a_batch_that_was_written_for_fewer_ranks_is_pointed_out(planner):
    config = {"train_batch_size": 32, "train_micro_batch_size_per_gpu": 16}
    assert planner.plan("--num_processes 2 --deepspeed", config)["warnings"] == []
    (warning,) = planner.plan("--num_processes 4 --deepspeed", config)["warnings"]
    assert "each of 4 data ranks at most 8 example(s)" in warning


def test_a_recipe_may_hold_whole_configs(planner):
    planner.write(
        "a.yaml",
        "deepspeed:\n  zero_optimization:\n    stage: 3\n    offload_param: {device: cpu}\n",
    )
    planner.write(
        "b.yaml",
        "fsdp: [shard_grad_op, auto_wrap]\n"
        "fsdp_config:\n  activation_checkpointing: true\n  transformer_layer_cls_to_wrap: [A, B]\n",
    )
    assert planner.plan("a.yaml --num_processes 2")["offload_param"] == "cpu"
    plan = planner.plan("b.yaml --num_processes 2")
    assert (plan["strategy"], plan["gradient_checkpointing"]) == ("zero2", True)


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        (
            {"bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}},
            "--fp16",
            {"precision": "fp16"},
        ),
        ({"gradient_clipping": None}, "", {"max_grad_norm": 0}),
        ({"fp32_allreduce": True}, "", {"reduce_dtype": "fp32"}),
        (
            {"tensorboard": {"enabled": True, "output_path": "logs", "job_name": "a"}},
            "",
            {"report_to": "tensorboard", "logging_dir": "logs/a"},
        ),
        ({"bf16": {"enabled": False}}, "", {"precision": "fp32"}),
        ({"bf16": {"enabled": True}}, "--fp16 False", {"precision": "bf16"}),
        ({"bf16": {"enabled": True}}, "--bf16 False", {"precision": "fp32"}),
        (
            {"fp16": {"enabled": True, "hysteresis": 3}},
            "--bf16",
            {"precision": "bf16", "hysteresis": 1},
        ),
        ({"fp16": {"enabled": True}}, "", {"hysteresis": 2, "loss_scale_window": 1000}),
        ({"torch_autocast": {"enabled": True, "dtype": "float16"}}, "", {"precision": "fp16"}),
        (
            {"zero_optimization": {"stage": 2, "cpu_offload": True}},
            "",
            {"offload_optimizer": "cpu"},
        ),
        (
            {"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}},
            "--strategy zero1",
            {"strategy": "zero1", "offload_param": "none"},
        ),
        ({"zero_optimization": {"stage": 3, "mics_shard_size": 2}}, "", {"dp_replicate_size": 2}),
        ({"optimizer": {"type": "adam"}}, "", {"learning_rate": 1e-3, "weight_decay_all": True}),
        ({"optimizer": {"type": "SGD", "params": {"momentum": 0.9}}}, "", {"sgd_momentum": 0.9}),
        ({"scheduler": {"type": "WarmupLR"}}, "", {"warmup_steps": 1000}),
        (
            {
                "scheduler": {
                    "type": "WarmupLR",
                    "params": {"warmup_num_steps": 9, "warmup_type": "log"},
                }
            },
            "--lr_scheduler_type cosine --warmup_ratio 0.1",
            {"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": None, "warmup_steps": 0},
        ),
    ],
)
def test_a_deepspeed_key_is_honoured(planner, config, flags, expected):
    assert (
        planner.plan("--num_processes 4", flags, "--deepspeed", config).pick(expected) == expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"zero_optimisation": {"stage": 2}}', "did you mean zero_optimization?"),
        ('{"fp16": {\n"enable": true}}', "ds.json:2: fp16.enable is not a key of DeepSpeed's"),
        ('{"zero_optimization": {"magic": 1}}', "zero_optimization.magic is not a key"),
        ('{"experiment_tag": 7}', "experiment_tag is not a key of DeepSpeed's"),
        ('{"gradient_cliping": null}', "did you mean gradient_clipping?"),
        ('{"tensor_parallel": {"autotp_siz": 2}}', "did you mean tensor_parallel.autotp_size?"),
        ('{"torch_autocast": {"enable": true}}', "did you mean torch_autocast.enabled?"),
        ('{"amp": {"enable": true}}', "did you mean enabled?"),
        ('{"fp16": {"gradient_clipping": 1}}', "did you mean gradient_clipping?"),
        ('{"quantization": {"enabled": true}}', "would change the result"),
        ('{"deterministic_mode": true}', "is not implemented"),
        ('{"checkpoint": {"use_node_local_storage": true}}', "that all nodes share"),
        ('{"zero_optimization": {"stage": 4}}', "stage=4 must be 0, 1, 2 or 3"),
        ('{"zero_optimization": {"zero_quantized_weights": true}}', "would change the result"),
        ('{"optimizer": {"type": "Lamb"}}', "optimizer.type=Lamb must be one of AdamW"),
        ('{"optimizer": {"params": {"lr": 1}}}', "needs optimizer.type"),
        (
            '{"optimizer": {"type": "Adam", "params": {"adam_w_mode": false, "weight_decay": 1}}}',
            "adam_w_mode=false adds the decay to the gradient",
        ),
        ('{"scheduler": {"type": "OneCycle"}}', "scheduler.type=OneCycle must be one of"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "contradicts"),
        ('{"bf16": true}', "must be a section"),
        ('{\n\n"train_batch_size": 2.5}', 'ds.json:3: train_batch_size: "2.5" is no value'),
        ('{"a": 1\n"b": 2}', "ds.json:2:3: broken JSON"),
        ('{"bf16": {"enabled": True}}', "the only words are true, false and null"),
        ("", "it is empty"),
        ('{"zero_optimization": {"offload_optimizer": "cpu"}}', "with keys such as device"),
        ('{"compression_training": {"a": {"b": {"enabled": true}}}}', "would change the result"),
        ("[]", "holds a JSON array"),
        ('{"a":' * 100, "nested deeper than the limit"),
        (json.dumps({f"key{i}": i for i in range(3000)}), "more than 2000 keys"),
        (" " * 300_000, "256"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_deepspeed_file_is_refused(planner, text, message):
    planner.write("ds.json", text)
    assert message in planner.refusal("--deepspeed ds.json")


def test_comments_and_nulls_for_known_keys_may_stay(planner):
    config = {"_comment": "mine", "fp16": {"// why": 1, "enabled": None}, "optimizer": None}
    assert planner.plan("--deepspeed", config).idle == set()


@pytest.mark.parametrize(
    ("keys", "strategy", "shards"),
    [
        ({"fsdp_sharding_strategy": 1}, "zero3", 4),
        ({"fsdp_sharding_strategy": "Shard_Grad_Op"}, "zero2", 4),
        ({"fsdp_sharding_strategy": 3}, "ddp", 1),
        ({"fsdp_sharding_strategy": 4}, "zero3", 2),
        ({"fsdp_reshard_after_forward": "hybrid_shard_zero2"}, "zero2", 2),
        ({"fsdp_version": 2, "fsdp_reshard_after_forward": "false"}, "zero2", 4),
        (
            {"fsdp_version": 2, "fsdp_reshard_after_forward": True, "fsdp_sharding_strategy": 2},
            "zero3",
            4,
        ),
        (
            {"fsdp_version": 1, "fsdp_reshard_after_forward": True, "fsdp_sharding_strategy": 2},
            "zero2",
            4,
        ),
    ],
)
def test_fsdp_shards_as_named_or_numbered(planner, keys, strategy, shards):
    file = accelerate_file(planner, "FSDP", "fsdp_config", top="num_machines: 2", **keys)
    for plan in (
        planner.plan(file),
        planner.plan("--nnodes 2 --nproc_per_node 2 --fsdp --fsdp_config", keys),
    ):
        assert (plan["strategy"], plan["dp_shard_size"]) == (strategy, shards)


def test_the_flags_of_transformers_4(planner):
    plan = planner.plan(
        "--nproc_per_node=4 --master_port=12345 --fp16 True --per_device_train_batch_size 1",
        "--gradient_accumulation_steps 32 --model_max_length 512 --evaluation_strategy no",
        "--weight_decay 0. --warmup_ratio 0.03 --report_to tensorboard comet_ml --hub_model_id a/b",
        ["--fsdp", "full_shard auto_wrap offload", "--fsdp_transformer_layer_cls_to_wrap", "Block"],
        "--do_train --local_rank=-1 --label_smoothing_factor 0.0 --use_peft False --deepspeed None",
    )
    expected = {"strategy": "zero3", "global_batch_size": 128, "offload_param": "cpu"}
    assert plan.pick(expected) == expected
    assert plan.idle == {"report_to", "--fsdp_transformer_layer_cls_to_wrap"}


def test_every_default_of_training_arguments_is_taken(planner):
    fields = TrainingArguments.__dataclass_fields__.values()
    defaults = {field.name: field.default for field in fields if field.init}
    # Written out, this default asks for no training.
    del defaults["do_train"]
    plain = (type(None), bool, int, float, str)
    lines = [
        f"{name}: {json.dumps(value)}"
        for name, value in defaults.items()
        if isinstance(value, plain)
    ]
    assert len(lines) > 90
    planner.write("all.yaml", "\n".join(lines))
    plan = planner.plan("all.yaml")
    assert (plan["global_batch_size"], plan.value("learning_rate")) == (8, 5e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--use_peft --use_dora"], "--use_dora true is not implemented"),
        (["--lora_bias true"], "lora_bias=true is not implemented"),
        (["--load_in_4bit True"], "--load_in_4bit True freezes the weights"),
        (["--label_smoothing_factor 0.1"], "label_smoothing_factor=0.1 is not implemented"),
        (["--lr_scheduler_type cosine_with_min_lr"], "needs either min_lr or min_lr_rate"),
        (["--optim lion_8bit"], '"lion_8bit" is no value for optim'),
        (["--mixed_precision fp8"], "--mixed_precision=fp8 is not implemented"),
        (["--use_megatron_lm"], "Megatron-LM"),
        (["--deepspeed absent.json"], "--deepspeed=absent.json names no file"),
        (["--fsdp full_shard --deepspeed {}"], "--deepspeed and --fsdp exclude each other"),
        (["--fsdp fullshard"], "--fsdp=fullshard is no option of FSDP's"),
        (["--fsdp full_shard --strategy zero2"], "--fsdp=full_shard contradicts --strategy=zero2"),
        (["--fsdp --fsdp_config", {"cpu_ofload": True}], "did you mean cpu_offload?"),
        (["--fsdp --fsdp_config", {"xla": True}], "xla=true is not implemented"),
        (["--parallelism_config", {"cp_size": 2, "sp_size": 2}], "set one to 1"),
        (["--parallelism_config", {"tp_size": 2}], "does not divide the world size of 1"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(planner, arguments, message):
    assert message in planner.refusal(*arguments)


def test_a_gpu_file_needs_cpu_and_then_keeps_its_strategy(planner):
    for kind, strategy in ("MULTI_GPU", "ddp"), ("FSDP", "zero3"), ("DEEPSPEED", "zero2"):
        file = accelerate_file(planner, kind, "fsdp_config")
        assert "distributed_type asks for GPUs" in planner.refusal(file, device=None)
        assert "add --cpu" in planner.refusal(file, device=None)
        assert planner.plan(file, "--cpu", device=None)["strategy"] == strategy


def test_the_default_file_is_found_and_named_unless_the_flags_are_torchruns(planner):
    path = planner.write(
        "hf/accelerate/default_config.yaml", "distributed_type: FSDP\nnum_processes: 4\n"
    )
    plan = planner.plan()
    assert (plan["strategy"], plan["world_size"]) == ("zero3", 4)
    assert str(path) in plan.stderr
    assert planner.plan("--nproc_per_node 2").source("strategy") == "default"
