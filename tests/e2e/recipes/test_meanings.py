"""Another tool's recipe has that tool's defaults and meanings."""

import json

import pytest
import transformers
import yaml
from support.chat_base import make_chat_base
from support.preparing import Workspace, chat, marked
from support.product import shared

ALPACA = {"instruction": "Add.", "input": "1 2", "output": "3", "system": "Unread."}
AXOLOTL = {"base_model": "model", "learning_rate": 1e-4}
FACTORY = {"model_name_or_path": "model", "stage": "sft", "dataset": "mine"}
HANDBOOK = {"model_name_or_path": "model", "dataset_num_proc": 2, "hub_model_id": "mine"}


@pytest.fixture
def work(tmp_path):
    space = Workspace(tmp_path)
    space.built_in_model()
    return space


def save(work, recipe):
    return work.write("recipe.yaml", yaml.safe_dump(recipe))


def texts(work, recipe, *flags):
    output = work.run("preview", "--json", save(work, recipe), *flags).stdout
    return [marked(json.loads(line)) for line in output.splitlines()]


def as_ours(work, recipe, *flags):
    return yaml.safe_load(work.run("config", "--from", save(work, recipe), *flags).stdout)


def axolotl(work, rows, **entry):
    return AXOLOTL | {"datasets": [{"path": work.write("rows.jsonl", rows)} | entry]}


def factory(work, rows, **entry):
    work.write("data/rows.jsonl", rows)
    work.write("data/dataset_info.json", json.dumps({"mine": {"file_name": "rows.jsonl"} | entry}))
    return FACTORY


def test_axolotls_alpaca_is_alpacas_prompt_whatever_the_models_template(work):
    prompt = (
        "Below is an instruction that describes a task, paired with an input that provides further "
        "context. Write a response that appropriately completes the request.\n\n"
        "### Instruction:\nAdd.\n\n### Input:\n1 2\n\n### Response:\n"
    )
    recipe = axolotl(work, [ALPACA], type="alpaca")
    assert texts(work, recipe) == [f"{prompt}«3<|end|>»"]
    assert texts(work, recipe | {"train_on_inputs": True}) == [f"«{prompt}3<|end|>»"]
    other = work.write("other.jsonl", [ALPACA | {"system": None}])
    assert texts(work, recipe, "--data_path", other) == [f"{prompt}«3<|end|>»"]


def test_axolotls_own_format_keeps_users_text_as_text(work):
    form = {"field_instruction": "q", "field_output": "a", "system_prompt": "{{ 1 }}é\n"}
    form |= {"format": "{input}", "no_input_format": '{{% x %}} "{instruction}"\\ '}
    recipe = axolotl(work, [{"q": "{{ q }}", "a": "A"}], type=form)
    assert texts(work, recipe) == ['{{ 1 }}é\n{% x %} "{{ q }}"\\ «A<|end|>»']


def test_axolotls_names_for_the_parts_of_a_chat(work):
    turns = [{"who": "guest", "said": "Q"}, {"who": "host", "said": "A"}]
    names = {"field_messages": "talk", "roles": {"user": ["guest"], "assistant": ["host"]}}
    names["message_property_mappings"] = {"role": "who", "content": "said"}
    recipe = axolotl(work, [{"talk": turns}], type="chat_template", **names)
    assert texts(work, recipe) == work.texts([{"messages": chat("Q", "A")}])


def test_axolotl_drops_long_rows(work):
    rows = [{"messages": chat("Q", "A" * length)} for length in (1, 600)]
    recipe = axolotl(work, rows, type="chat_template")
    assert len(texts(work, recipe)) == 1
    assert len(texts(work, recipe | {"excess_length_strategy": "truncate"})) == 2


def test_axolotls_defaults(work):
    recipe = AXOLOTL | {"adapter": "qlora", "load_in_4bit": True, "lora_target_linear": True}
    recipe |= {"num_epochs": 2, "val_set_size": 0.1, "evals_per_epoch": 4, "bf16": "auto"}
    recipe |= {"hub_model_id": "a/b", "wandb_project": "p", "max_grad_norm": None}
    expected = {
        "lr_scheduler_type": "cosine",
        "warmup_ratio": 0.03,
        "max_warmup_steps": 100,
        "max_length": 512,
        "per_device_train_batch_size": 1,
        "lora_target_modules": "linear-modules",
        "bnb_4bit_use_double_quant": True,
        "eval_steps": 0.125,
        "save_strategy": "epoch",
        "save_total_limit": 4,
        "push_to_hub": True,
        "report_to": "wandb",
        "project": "p",
        "mixed_precision": None,
        "max_grad_norm": None,
    }
    ours = as_ours(work, recipe)
    assert {name: ours.get(name) for name in expected} == expected
    assert "save_strategy" not in as_ours(work, recipe, "--save_steps", 5)


def test_idle_keys_are_in_one_notice_and_missing_methods_in_one_refusal(work):
    recipe = axolotl(work, [ALPACA], type="alpaca") | {"flash_attention": True, "liger_rope": True}
    (notice,) = work.run("config", "--from", save(work, recipe)).stderr.splitlines()
    assert "axolotl" in notice and "flash_attention, liger_rope" in notice

    recipe |= {"relora": True, "neftune_noise_alpha": 5, "sequense_len": 9}
    recipe["datasets"].append({"path": "b", "type": "chat_template", "train_on_eos": "last"})
    message = work.refusal("plan", save(work, recipe))
    for part in "ReLoRA", "NEFTune", "did you mean sequence_len?", "train_on_eos":
        assert part in message


def test_a_secret_is_not_printed(work):
    message = work.refusal("plan", save(work, FACTORY | {"hf_hub_token": "hf_secret"}))
    assert "hf_hub_token" in message and "hf_secret" not in message


def test_llama_factorys_defaults(work):
    ours = as_ours(work, FACTORY | {"lora_rank": 16, "ddp_timeout": 180000000})
    assert (ours["lora_alpha"], ours["lora_target_modules"]) == (32, "linear-modules")
    assert ours["gradient_checkpointing"] and ours["max_length"] == 2048
    assert "use_peft" not in as_ours(work, FACTORY | {"finetuning_type": "full"})
    stock = as_ours(work, FACTORY | {"deepspeed": "examples/deepspeed/ds_z3_offload_config.json"})
    assert (stock["strategy"], stock["offload_param"]) == ("zero3", "cpu")


def test_llama_factory_reads_only_the_columns_that_its_catalogue_names(work):
    recipe = factory(work, [ALPACA]) | {"template": "default"}
    assert texts(work, recipe) == ["Human: Add.\n1 2<|end|>\nAssistant:«3<|end|>»\n"]
    factory(work, [ALPACA], columns={"prompt": "input", "response": "output", "system": "system"})
    assert texts(work, recipe) == [
        "System: Unread.<|end|>\nHuman: 1 2<|end|>\nAssistant:«3<|end|>»\n"
    ]
    factory(work, [ALPACA], columns={"prompt": "input"}, num_samples=2)
    assert texts(work, recipe | {"stage": "pt", "packing": False}) == ["«1 2<|end|>»"] * 2


def test_llama_factorys_tags(work):
    turns = [{"r": "me", "t": "Q"}, {"r": "it", "t": "A"}]
    tags = {"role_tag": "r", "content_tag": "t", "user_tag": "me", "assistant_tag": "it"}
    recipe = factory(
        work, [{"c": turns}], formatting="sharegpt", columns={"messages": "c"}, tags=tags
    )
    assert texts(work, recipe) == work.texts([{"messages": chat("Q", "A")}])
    assert (
        "did you mean mine?"
        in work.run("preview", save(work, recipe | {"dataset": "mime"}), status=2).stderr
    )


def test_a_recipe_for_trl_learns_whole_conversations(work):
    recipe = HANDBOOK | {
        "dataset_mixer": {work.write("rows.jsonl", [{"messages": chat("Q", "A")}]): 1}
    }
    recipe["dataset_splits"] = ["train"]
    assert texts(work, recipe)[0].startswith("«")
    assert not texts(work, HANDBOOK | {"recipe_version": 1}, "--data_path", "rows.jsonl")[
        0
    ].startswith("«")
    ours = as_ours(work, recipe | {"use_peft": True, "beta": 0.2})
    assert (ours["objective"], ours["lora_r"], ours["lora_alpha"]) == ("dpo", 16, 32)


def test_max_prompt_length_keeps_a_prompts_end(work):
    rows = [{"prompt": "abcdef", "chosen": "Y", "rejected": "N"}]
    flags = ["--objective", "dpo", "--max_prompt_length", 2]
    assert work.texts(rows, *flags) == ["ef«Y<|end|>»ef«N<|end|>»"]


CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
PLAIN = [
    {"messages": chat("Q", "A")},
    {"messages": [{"role": "system", "content": "S"}, *chat("Q", "A", "R", "B")]},
]
THOUGHT = {
    "messages": [*chat("Q"), {"role": "assistant", "content": "A", "reasoning_content": "T"}]
}
TOOLS = {
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
    "messages": [
        *chat("Q"),
        {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]},
        {"role": "tool", "content": "1"},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "A"},
    ],
}


@pytest.mark.parametrize(
    ("name", "file", "rows"),
    [
        ("qwen_25", "templates/huggingface-trl--qwen2_5.jinja", [*PLAIN, TOOLS]),
        ("qwen3", "templates/huggingface-trl--qwen3.jinja", [*PLAIN, THOUGHT, TOOLS]),
        (
            "qwen3_nothink",
            "newer/templates/huggingface-trl--qwen3_instruct_2507.jinja",
            [*PLAIN, TOOLS],
        ),
        ("qwen3_5", "newer/templates/huggingface-trl--qwen3_5_think.jinja", [*PLAIN, THOUGHT]),
    ],
)
def test_a_familys_name_gives_its_format_with_or_without_its_template(tmp_path, name, file, rows):
    work = Workspace(tmp_path)
    source = shared(f"corpus/{file}").read_text()
    own = make_chat_base(tmp_path / "own", template=source)
    expected = work.examples(rows, "--max_length", 2000, model=own)
    named = ["--max_length", 2000, "--chat_template", name]
    assert work.examples(rows, *named, model=make_chat_base(tmp_path / "other")) == expected

    work.run(
        "--cpu", "train", *work.job(rows, own), *named, "--max_steps", 1, "--output_dir", "run"
    )
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "run").chat_template == source


def test_a_given_objective_keeps_trls_meanings(work):
    recipe = HANDBOOK | {"dataset_name": "a/b"}
    assert as_ours(work, recipe | {"objective": "sft"})["assistant_only_loss"] is False
    recipe |= {"reward_funcs": ["mine.py:score"], "system_prompt": "Think."}
    assert "Think." in str(as_ours(work, recipe | {"objective": "grpo"})["column_templates"])


def test_a_recipe_with_our_keys_is_ours(work):
    recipe = HANDBOOK | {"data_path": work.write("rows.jsonl", [{"messages": chat("Q", "A")}])}
    assert texts(work, recipe) == work.texts([{"messages": chat("Q", "A")}])
    assert (
        "system_prompt"
        in work.run("preview", save(work, recipe | {"system_prompt": "Hi"}), status=2).stderr
    )


def test_axolotls_less_usual_keys(work):
    rows = [{"messages": chat("Q", "A")}]
    recipe = axolotl(
        work, rows, type="chat_template", roles_to_train=["gpt"], chat_template="phi_35"
    )
    recipe |= {"chat_template": "tokenizer_default", "ddp_timeout": 180000000}
    ours = as_ours(work, recipe | {"lr_scheduler": "linear", "cosine_min_lr_ratio": 0.1})
    assert (ours["chat_template"], ours["lr_scheduler_type"]) == ("phi_35", "linear")

    corpus = work.write("corpus.jsonl", [{"text": "Hello"}])
    assert "Hello" in texts(work, AXOLOTL | {"max_steps": 2, "pretraining_dataset": corpus})[0]


def test_axolotls_pairs(work):
    def shown(row, kind):
        recipe = axolotl(work, [row], type=kind) | {"rl": "dpo"}
        return work.run("preview", save(work, recipe)).stdout

    form = {
        "field_prompt": "q",
        "prompt_format": "[{system}|{prompt}]",
        "chosen_format": "{chosen}!",
    }
    text = shown({"q": "Q", "system": "S", "chosen": "yes", "rejected": "no"}, form)
    assert "[S|Q]" in text and "yes!" in text
    pair = {"prompt": "Q", "chosen": chat("Q", "yes"), "rejected": chat("Q", "no")}
    assert "Be kind." in shown(pair | {"system": "Be kind."}, "chatml.ultra")


def test_llama_factory_pretrains_on_the_prompt_alone(work):
    recipe = factory(work, [ALPACA]) | {"stage": "pt", "packing": False}
    assert texts(work, recipe) == work.texts([{"text": "Add.\n1 2"}])


def test_llama_factory_interleaves_a_stream(work):
    recipe = FACTORY | {"dataset": "a,b", "streaming": True, "max_steps": 2}
    recipe |= {"mix_strategy": "interleave_under", "interleave_probs": "0.9,0.1"}
    assert [float(each["weight"]) for each in as_ours(work, recipe)["datasets"]] == [0.9, 0.1]
    assert "not streamed" in work.refusal("plan", save(work, recipe | {"streaming": False}))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llama2", "[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST]«A<|end|>»"),
        ("mistral", "[INST] S\n\nQ[/INST]« A<|end|>»"),
        ("tokenizer_default_fallback_mistral", "[INST] S\n\nQ[/INST]« A<|end|>»"),
    ],
)
def test_a_base_without_a_template_gets_the_named_one(work, name, expected):
    rows = [{"messages": [{"role": "system", "content": "S"}, *chat("Q", "A")]}]
    recipe = axolotl(work, rows, type="chat_template") | {"chat_template": name}
    if "fallback" in name:
        assert texts(work, recipe) == work.texts(rows)
    (work.folder / "model/chat_template.jinja").unlink()
    assert texts(work, recipe) == [expected]
