"""Every public recipe of another tool either trains as it is, or is refused for a named method."""

import json
import shutil

import pytest
import yaml
from support.chat_base import make_chat_base
from support.every_family import make_any
from support.mock_hub import MockHub
from support.preparing import Workspace, chat
from support.product import SHARED, shared

RECIPES = sorted(SHARED.glob("corpus/**/recipes/*.y*ml"))
# By the end of a recipe's name, a part of the message that refuses it.
REFUSED = {
    "ebft-llama-1b-ebft-opencode": "rl=ebft is an objective",
    "ebft-llama-3b-ebft-strided-fft": "rl=ebft is an objective",
    "ebft-llama-8b-ebft-strided-fft": "rl=ebft is an objective",
    "llama-2-gptq-lora": "GPTQ",
    "llama-2-relora": "ReLoRA",
    "llama-3-diffusion-sft-1b": "diffusion",
    "mistral-mixtral-mixtral_22": "freezing some of the parameters",
    "qat_nvfp4-Gemma3-12B_qat": "quantisation-aware training",
    "qwen3-30b-a3b-nvfp4-lora": "quantisation-aware training",
    "extras-adam_mini-qwen2_full_sft": "Adam-mini",
    "extras-badam-llama3_full_sft": "BAdam",
    "extras-dft-qwen2_full_sft": "DFT",
    "extras-fp8-llama3_fp8_deepspeed_sft": "FP8",
    "extras-fp8-llama3_fp8_fsdp_sft": "FP8",
    "extras-galore-llama3_full_sft": "GaLore",
    "extras-loraplus-llama3_lora_sft": "LoRA+",
    "extras-mod-llama3_full_sft": "Mixture-of-Depths",
    "extras-oft-llama3_oft_sft": "finetuning_type=oft",
    "extras-pissa-llama3_lora_sft": "PiSSA",
    "extras-qoft-llama3_oft_sft_awq": "finetuning_type=oft",
    "zephyr-141b-A35b-orpo-config_full": "ORPO",
}
# By a part of a model's name, its model_type where that is not implemented.
OTHER_FAMILIES = {
    "gemma-3n": "gemma3n",
    "Mistral-Medium-3.5": "mistral3",
    "Mistral-Small-4": "mistral3",
    "gemma-7b": "gemma",
}
STAND_INS = {
    "gemma-3": "gemma3",
    "gpt-oss": "gpt_oss",
    "Mixtral": "mixtral",
    "-A10B": "qwen3_5_moe",
    "Qwen3.5-35B": "qwen3_5_moe",
    "Qwen3.5": "qwen3_5",
    "Qwen3": "qwen3",
    "Qwen2": "qwen2",
    "Phi-3": "phi3",
    "SmolLM3": "smollm3",
    "istral": "mistral",
    "": "llama",
}


def name_of(path):
    return path.stem.partition("--")[2]


def model_of(recipe):
    return recipe.get("base_model") or recipe["model_name_or_path"]


def first_match(table, name):
    return next((value for part, value in table.items() if part in name), None)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    base = make_chat_base(folder / "base")

    def of_kind(kind):
        if not (folder / kind).exists():
            make_any(folder / kind, kind, vocab_size=273)
            for name in "tokenizer.json", "tokenizer_config.json":
                shutil.copy(base / name, folder / kind)
        return folder / kind

    return of_kind


def row_for(recipe, number):
    """In the form of the data set that the recipe names."""
    question, answer = f"{number}+1?", str(number + 1)
    entry = recipe.get("datasets", [{}])[0]
    if recipe.get("reward_model"):
        return {"system": "", "input": question, "chosen": answer, "rejected": "no"}
    if "beta" in recipe:
        pair = {"chosen": chat(question, answer), "rejected": chat(question, "no")}
        return pair | {"prompt": question, "chat_template_kwargs": {"enable_thinking": False}}
    if entry.get("type") == "alpaca" or "dataset_dir" in recipe:
        return {"instruction": question, "input": "", "output": answer}
    if entry.get("field_messages") == "conversations":
        turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
        return {"conversations": turns}
    return {"messages": chat(question, answer)}


def serve_data(recipe):
    """A Hub on which every data set has the subsets and splits that the recipe asks for."""
    entries = recipe.get("dataset_mixture", {}).get("datasets", [])
    splits = {"train", "test", "train_prefs", "test_prefs"} | {entry["split"] for entry in entries}
    files = {}
    for index, split in enumerate(sorted(splits)):
        rows = [row_for(recipe, 2000 * index + i) for i in range(1100 if entries else 200)]
        files[f"{split}.json"] = json.dumps(rows).encode()
    files["dataset_info.json"] = json.dumps(
        {name: {"file_name": "train.json"} for name in ("identity", "alpaca_en_demo")}
    ).encode()
    hub = MockHub(files, "dataset")
    hub.has_every_name = True
    names = {entry["config"] for entry in entries} | {
        "default",
        recipe.get("dataset_config", "all"),
    }
    places = [{"split": split, "path": f"{split}.json"} for split in splits]
    hub.card = {"configs": [{"config_name": name, "data_files": places} for name in names]}
    return hub


def furnish_llama_factory(work):
    catalogue = shared("corpus/recipes/hiyouga-LLaMA-Factory--dataset_info.json")
    work.write("data/dataset_info.json", catalogue.read_bytes())
    for path in shared("corpus/newer/data").glob("hiyouga-*.json"):
        work.write(f"data/{path.name.partition('--')[2]}", path.read_bytes())
    work.write("data/identity.json", [{"instruction": "Who?", "input": "", "output": "Me."}])


def values_of(plan):
    return {name: given["value"] for name, given in json.loads(plan.stdout)["settings"].items()}


def test_the_corpus_is_here_and_has_every_refused_recipe():
    shared("corpus/recipes")
    assert set(REFUSED) <= {name_of(path) for path in RECIPES}


@pytest.mark.parametrize("path", RECIPES, ids=name_of)
def test_a_recipe_trains_or_is_refused_for_its_method(tmp_path, path, stand_in):
    work = Workspace(tmp_path)
    recipe = yaml.safe_load(path.read_text())
    if name_of(path) in REFUSED:
        message = work.refusal("plan", path)
        assert REFUSED[name_of(path)] in message
        assert "no key of" not in message and "unknown setting" not in message
        assert work.refusal("train", path) == message
        return
    if family := first_match(OTHER_FAMILIES, model_of(recipe)):
        work.write(f"{model_of(recipe)}/config.json", json.dumps({"model_type": family}))
        assert f'"{family}"' in work.run("plan", path, status=2).stderr.splitlines()[-1]
        return

    (tmp_path / model_of(recipe)).parent.mkdir()
    (tmp_path / model_of(recipe)).symlink_to(stand_in(first_match(STAND_INS, model_of(recipe))))
    ranks = ["--cpu", "--num_processes", recipe.get("tensor_parallel_size", 1)]
    mesh = [word for name in recipe if name.startswith("dp_") for word in (f"--{name}", 1)]
    planned = work.run(*ranks, "plan", path, *mesh, "--json")
    assert "planning without the data" in planned.stderr

    ours = work.write("ours.yaml", work.run("config", "--from", path).stdout)
    assert work.run("config", "--from", ours).stdout == (tmp_path / ours).read_text()
    again = work.run(*ranks, "plan", ours, *mesh, "--json")
    assert "is a recipe for" not in again.stderr
    assert values_of(again) == values_of(planned)

    furnish_llama_factory(work)
    hub = serve_data(recipe)
    work.variables |= {"HF_ENDPOINT": hub.endpoint, "HF_HUB_OFFLINE": "0"}
    short = ["--max_steps", 1, "--max_eval_samples", 2, "--global_batch_size", 2]
    short += ["--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 1]
    quiet = ["--push_to_hub", "false", "--report_to", "none", "--output_dir", "run"]
    try:
        work.run(*ranks, "train", path, *mesh, *short, *quiet)
    finally:
        hub.stop()
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["step"] == 1 and summary["last_loss"] > 0
    has_adapter = recipe.get("adapter") or recipe.get("use_peft") or "lora_rank" in recipe
    assert (tmp_path / "run/adapter_config.json").exists() == bool(has_adapter)
    if recipe.get("lora_target_linear") and "Mixtral" in model_of(recipe):
        adapter = json.loads((tmp_path / "run/adapter_config.json").read_text())
        assert sorted(adapter["target_modules"]) == ["k_proj", "o_proj", "q_proj", "v_proj"]
        assert not adapter.get("target_parameters")
