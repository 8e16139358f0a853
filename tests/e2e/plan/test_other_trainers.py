"""A setting of the Trainer's or TRL's is done, refused, or truly without effect."""

import dataclasses
import json

import pytest
from support.planning import TINY_LLAMA


def recipe(planner, text):
    return planner.write("job.yaml", text).name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dtype: float32", {"precision": "fp32", "save_dtype": "fp32"}),
        ("torch_dtype: torch.float16", {"precision": "fp16", "save_dtype": "fp16"}),
        ("dtype: float32\nbf16: true", {"precision": "bf16", "save_dtype": "fp32"}),
        ("dtype: float16\nsave_dtype: fp32", {"precision": "fp16", "save_dtype": "fp32"}),
        ("dtype: float16\nuse_peft: true", {"precision": "fp16", "save_dtype": "auto"}),
        ("dtype: auto", {"precision": "bf16", "save_dtype": "auto"}),
        ("{lora_r: 4, load_in_4bit: true, bnb_4bit_compute_dtype: float16}", {"precision": "fp16"}),
        ("max_grad_norm: null", {"max_grad_norm": 0}),
        ("assistant_only_loss: null", {"assistant_only_loss": False}),
        ("use_peft: null\nlora_r: 4", {"trained_parameters": 1_100_048_384}),
        ("save_steps: null\nsave_strategy: epoch\nwarmup_ratio: null", {"warmup_ratio": 0}),
        ("dataset_kwargs: {skip_prepare_dataset: false}\nlabel_names: [labels]", {"fits": True}),
    ],
)
def test_a_setting_is_done(planner, text, expected):
    plan = planner.plan(recipe(planner, text))
    assert plan.pick(expected) == expected
    assert plan.idle == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("do_predict: true", "--eval_data_path"),
        ("dataset_kwargs: {add_special_tokens: false}", "add_special_tokens=false is not"),
        (
            "dataset_kwargs: {skip_prepare_datset: true}",
            ".skip_prepare_dataset?",
        ),
        ("activation_checkpointing_kwargs: {use_reentrnt: true}", "use_reentrant?"),
        ("save_only_model: true", "--save_total_limit"),
        ("save_safetensors: false", "always saved as safetensors"),
        ("save_on_each_node: true", "that all nodes share"),
        ("full_determinism: true", "--micro_batch_tokens"),
        ("label_names: [answer]", "label_names"),
        ("bf16_full_eval: true\nfp16: true", "needs --mixed_precision bf16"),
        ("dtype: int8", "is no value for dtype"),
        ("dataset_mixture: {datasets: [{id: a}], sed: 1}", 'the unknown key "sed"'),
        ("lerning_rate: null", "did you mean learning_rate?"),
    ],
)
def test_a_setting_is_refused_with_a_remedy(planner, text, message):
    assert message in planner.refusal("--quiet", recipe(planner, text))


def test_one_message_names_the_faults_of_every_file(planner):
    file = recipe(planner, "do_predict: true\nmax_step: 3\noptim: lion\ndeepspeed: ds.json\n")
    planner.write("ds.json", '{"gradient_cliping": 1,\n"amp": {"enabled": true}}')
    planner.write("a.yaml", "distributed_type: DEEPSPEED\ndeepspeed_config:\n  stage: 2\n")
    message = planner.refusal(
        file, "--config_file a.yaml --save_only_model true --use_auth_token hf_abc"
    )
    places = ["job.yaml:1", "job.yaml:2", "job.yaml:3", "ds.json:1", "ds.json:2", "a.yaml:3"]
    assert [place for place in [*places, "--save_only_model"] if place not in message] == []
    assert "hf_abc" not in message


def test_a_flag_turns_off_what_the_recipe_is_refused_for(planner):
    file = recipe(planner, "do_predict: true\ndataset_kwargs: {add_special_tokens: false}")
    assert planner.plan(file, "--no_do_predict --dataset_kwargs {}")["fits"]


def test_a_models_own_code_is_not_passed_over(planner):
    assert planner.plan("--trust_remote_code")["fits"]
    planner.model("model", TINY_LLAMA | {"auto_map": {"AutoModelForCausalLM": "mine.Model"}})
    assert '"mine.Model", which is never run' in planner.refusal("--trust_remote_code")
    assert planner.plan()["fits"]


def test_every_default_of_trl_is_taken(planner):
    from trl import ModelConfig, ScriptArguments, SFTConfig

    plain = (type(None), bool, int, float, str)
    defaults = {
        field.name: field.default
        for config in (SFTConfig, ModelConfig, ScriptArguments)
        for field in dataclasses.fields(config)
        if field.init and isinstance(field.default, plain) and field.name != "do_train"
    }
    assert len(defaults) > 130
    plan = planner.plan(recipe(planner, json.dumps(defaults)))
    assert (plan["precision"], plan.value("learning_rate")) == ("fp32", 2e-5)


def test_an_override_is_announced_as_it_was_written(planner):
    job = recipe(planner, "bf16: true\noutput_dir: runs/a")
    said = planner.plan(job, "--no_bf16", "--output_dir", "Runs/A").stderr
    assert "--no_bf16=true overrides job.yaml:1: bf16=true" in said
    assert "--output_dir=Runs/A overrides job.yaml:2: output_dir=runs/a" in said
