"""Single tokens' rows of the embedding and the head under LoRA, against PEFT."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.chat_base import CHATS, END, START, make_chat_base, prompt_of
from support.families import make_kind
from support.plain_loop import assert_follows, load, plain_loop
from support.training import Job, assert_same_change, assert_same_curve, export, make_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "weight_decay": 0.1}
SGD |= {"lr_scheduler_type": "constant", "shuffle": False, "max_steps": 3}
EMBEDDING = "model.embed_tokens"
IDS = torch.tensor([[5, 8, 130, 0, 77, 21]])


def listed(folder):
    return json.loads((folder / "adapter_config.json").read_text()).get("trainable_token_indices")


def weights_of(model):
    weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name: tensor.clone() for name, tensor in weights.items()}


def make_adapter(folder, base, **config):
    torch.manual_seed(1)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=3, init_lora_weights=False, **config)
    model = peft.get_peft_model(base, lora).eval()
    for name, parameter in model.named_parameters():
        if "trainable_tokens_delta" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    return model


def assert_merges_like(folder, merged, model, ids=IDS):
    export("--merge", folder, merged)
    with torch.no_grad():
        torch.testing.assert_close(load(merged)(ids).logits, model(ids).logits, atol=1e-4, rtol=0)


TOKENS = [0, 8, 64, 65, 130]
BOTH = {EMBEDDING: TOKENS, "lm_head": TOKENS}


@pytest.mark.parametrize(
    ("kind", "tables", "saved", "ranks", "layout"),
    [
        ("llama", TOKENS, None, 1, {}),
        ("llama", BOTH, None, 4, {"tp_size": 2, "strategy": "zero3"}),
        ("mistral", BOTH, None, 3, {"tp_size": 3, "gradient_checkpointing": True}),
        ("qwen3", {"lm_head": TOKENS}, ["embed_tokens"], 2, {"strategy": "zero2"}),
        # The second rank's block of the head has none of these tokens.
        ("gpt2", {"wte": [3, 8]}, None, 2, {"tp_size": 2}),
    ],
)
def test_rows_train_load_and_merge_as_in_peft(tmp_path, kind, tables, saved, ranks, layout):
    job = Job(tmp_path, make_rows(15), make_kind(tmp_path / "model", kind), **SGD)
    start = tmp_path / "start"
    model = make_adapter(
        start, load(job.model), trainable_token_indices=tables, modules_to_save=saved
    )
    run = job.run(ranks, adapter_name_or_path=start, **layout)

    def optimizer(groups):
        return torch.optim.SGD(groups, lr=0.1, weight_decay=0.1)

    initial = weights_of(model)
    assert_follows(run, plain_loop(model, job.rows, 5, 1, optimizer, "constant", 0, torch.inf))
    assert_same_change(run.adapter, weights_of(model), initial, 5e-3)
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(run.folder)
    torch.testing.assert_close(weights_of(loaded), run.adapter)
    assert_merges_like(run.folder, tmp_path / "merged", loaded)


@pytest.mark.parametrize(("tied", "noise"), [(True, 0), (False, 0.02)])
def test_lora_learns_an_end_token_that_the_base_cannot_tell_from_others(tmp_path, tied, noise):
    base = make_chat_base(tmp_path / "model", tied, noise=noise)
    lora = {"lora_target_modules": "all-linear", "lr_scheduler_type": "constant"}
    run = Job(tmp_path, CHATS, base, max_steps=60, learning_rate=2e-2, **lora).run()
    assert 'also trains the rows of "<|im_start|>", "<|im_end|>"\n' in run.stderr
    assert listed(run.folder) == {name: [START, END] for name in [EMBEDDING, "lm_head"][: 2 - tied]}

    answered = prompt_of(run.folder, CHATS[2]).input_ids.tolist()[0]
    answered += transformers.AutoTokenizer.from_pretrained(run.folder)("3").input_ids
    for loader in peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM:
        logits = loader.from_pretrained(run.folder)(torch.tensor([answered])).logits
        assert logits[0, -1].softmax(0)[END] > 0.9


def test_only_rows_that_are_needed_and_untrained_are_chosen(tmp_path):
    base = make_chat_base(tmp_path / "model", tied=False, noise=1)
    job = Job(tmp_path, CHATS, base, use_peft=True, max_steps=1)
    run = job.run()
    assert listed(run.folder) is None and "rows of" not in run.stderr

    weights = load_file(base / "model.safetensors")
    head, embedding = weights["lm_head.weight"], weights[f"{EMBEDDING}.weight"]
    digit, question = transformers.AutoTokenizer.from_pretrained(base)("3?").input_ids
    embedding[END] = 1e-20
    head[digit] = head[-1]
    # The data never has the model write these two.
    head[START] = head[question] = head[-1]
    save_file(weights, base / "model.safetensors")
    assert listed(job.run().folder)["lm_head"] == [digit, END]

    assert listed(job.run(trainable_token_indices="[9, 4]").folder)["lm_head"] == [4, 9]
    assert listed(job.run(trainable_token_indices="none").folder) is None
    assert "999 is outside the model's vocabulary" in job.refusal(trainable_token_indices=999)
    assert "use tokens' ids" in job.refusal(trainable_token_indices="<|im_end|>")


@pytest.mark.parametrize(
    ("tied", "settings", "tables"),
    [
        (True, {"lora_modules_to_save": "lm_head"}, []),
        (True, {"lora_target_modules": "lm_head"}, []),
        (False, {"lora_target_modules": "lm_head"}, [EMBEDDING]),
        (False, {"lora_modules_to_save": "embed_tokens"}, ["lm_head"]),
    ],
)
def test_rows_go_only_where_peft_can_load_them(tmp_path, tied, settings, tables):
    job = Job(tmp_path, CHATS, make_chat_base(tmp_path / "model", tied), max_steps=2, **settings)
    run = job.run()
    assert list(listed(run.folder) or {}) == tables
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(run.folder)
    assert_merges_like(run.folder, tmp_path / "merged", loaded, torch.tensor([[START, 5, END]]))


def test_rows_resume_on_another_layout_under_qlora(tmp_path):
    base = make_chat_base(tmp_path / "model", tied=False)
    job = Job(tmp_path, CHATS, base, use_peft=True, load_in_4bit=True, save_steps=3)
    whole = job.run()
    offload = {"offload_param": "cpu", "offload_optimizer": "cpu"}
    assert_same_curve(job.run(3, strategy="zero3", **offload), whole)
    half = job.run(2, tp_size=2, mixed_precision="bf16")
    assert half.column("loss") == pytest.approx(whole.column("loss"), rel=1e-2)

    checkpoint = whole.folder / "checkpoint-3"
    resumed = job.run(2, tp_size=2, resume_from_checkpoint=checkpoint)
    assert_same_change(resumed.adapter, whole.adapter, dict.fromkeys(whole.adapter, 0))
    other = job.run(status=2, resume_from_checkpoint=checkpoint, trainable_token_indices="1,2")
    assert "trains the rows of other tokens" in other.stderr


def test_a_run_without_rows_resumes_so_and_gains_them_as_a_new_run(tmp_path):
    job = Job(tmp_path, CHATS, make_chat_base(tmp_path / "model"), use_peft=True, save_steps=3)
    old = job.run(trainable_token_indices="none")
    resumed = job.run(resume_from_checkpoint=old.folder / "checkpoint-3")
    torch.testing.assert_close(resumed.adapter, old.adapter, rtol=0, atol=0)
    assert listed(resumed.folder) is None

    export(old.folder / "checkpoint-3", tmp_path / "adapter")
    further = job.run(adapter_name_or_path=tmp_path / "adapter", max_steps=1)
    assert further.column("loss")[0] == pytest.approx(old.column("loss")[3], rel=1e-5)
    assert listed(further.folder) == {EMBEDDING: [START, END]}


@pytest.mark.parametrize("tied", [True, False])
def test_new_tokens_are_learnt_and_carried_without_whole_tables(tmp_path, tied):
    rows = [{"text": "<a>b<c>"}]
    job = Job(tmp_path, rows, make_chat_base(tmp_path / "model", tied), use_peft=True)
    run = job.run(add_special_tokens="<a>,<c>,<unused>")
    assert sum(tensor.numel() for tensor in run.adapter.values()) < 256 * 36
    ids = transformers.AutoTokenizer.from_pretrained(run.folder)("<a>b<c><|endoftext|>").input_ids
    ids = torch.tensor([ids])
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(run.folder)
    assert_merges_like(run.folder, tmp_path / "merged", loaded, ids)
    further = job.run(2, model_name_or_path=run.folder, max_steps=1)
    assert further.column("loss") == pytest.approx([loaded(ids, labels=ids).loss.item()], rel=1e-5)


@pytest.mark.parametrize(("kind", "size"), [("mistral", 131), ("mistral", 134), ("llama", 134)])
def test_pefts_own_rows_merge_and_go_on_in_any_order(tmp_path, kind, size):
    row = {"input_ids": IDS[0].tolist()}
    job = Job(tmp_path, [row], make_kind(tmp_path / "model", kind), max_steps=1)
    base, start = load(job.model), tmp_path / "start"
    base.resize_token_embeddings(size, mean_resizing=False)
    model = make_adapter(start, base, trainable_token_indices=[size - 1, 77, 8])
    assert_merges_like(start, tmp_path / "merged", model)
    if size > 131:
        return
    loss = job.run(2, model_name_or_path=start, strategy="zero3").column("loss")
    assert loss == pytest.approx([model(IDS, labels=IDS).loss.item()], rel=1e-5)

    config = json.loads((start / "adapter_config.json").read_text())
    for wrong, message in {
        "[8]": "has shape [3, 36] where trainable_token_indices gives [1, 36]",
        "[8, 77, 500]": "has a row for token 500",
        '["a"]': "where a list of tokens' ids belongs",
        '{"norm": [1]}': "this trainable_token_indices is not implemented",
    }.items():
        changed = config | {"trainable_token_indices": json.loads(wrong)}
        (start / "adapter_config.json").write_text(json.dumps(changed))
        assert message in job.refusal(model_name_or_path=start)
        assert message in export("--merge", start, tmp_path / "wrong", status=2)
