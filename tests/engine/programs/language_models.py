"""Checks of transformers models in the engine. Each rank also trains a plain copy."""

import copy
import ctypes
import gc
import os
import re
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
import xlaunch
from checks import check, close, main, same_weights
from torch import nn
from transformers import AutoModelForCausalLM

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(kind, **options):
    # The grouped product needs wider matrices than these models have.
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(kind, **eager | options).train()


def pair(kind, layout="zero3", change=lambda model: model, **settings):
    """A layout is a strategy, or a size such as tp_size."""
    with xlaunch.deferred_loading():
        model = load(kind)
    settings |= {layout: dist.get_world_size()} if "size" in layout else {"strategy": layout}
    with torch.random.fork_rng():
        model = change(model)
    return xlaunch.shard(model, **settings), change(load(kind))


def rows(form):
    ids = torch.randint(3, 12, (6, 15))
    real = torch.arange(15) < torch.randint(5, 16, (6, 1))
    if form == "packed":
        positions = torch.cat([torch.arange(6), torch.arange(9)]).expand(6, -1)
        labels = ids.masked_fill(positions == 0, -100)
        return {"input_ids": ids, "position_ids": positions, "labels": labels}
    if form == "left":
        real = real.flip(1)
    labels = ids.masked_fill(~real | (real.cumsum(1) < 3), -100)
    return {"input_ids": ids, "attention_mask": real.long(), "labels": labels}


def is_native(outputs):
    return type(outputs.logits) is not torch.Tensor


def step(model, plain, form="right", extra=None, tolerance=1e-4):
    """Returns both outputs. The update is large, so that an error in a gradient shows."""
    batch = rows(form)
    count = (batch["labels"][:, 1:] != -100).sum()
    ranks = dist.get_world_size() // xlaunch.plan(model).tp_size
    share = {key: value.chunk(ranks)[dist.get_rank() % ranks] for key, value in batch.items()}
    ours = model(**share, num_items_in_batch=count, use_cache=False)
    theirs = plain(**batch, use_cache=False)
    losses = [ours.loss * ranks, theirs.loss]
    for outputs, loss, given in zip((ours, theirs), losses, (share, batch)):
        (loss + extra(outputs, given) if extra else loss).backward()
    total = losses[0].detach().clone()
    dist.all_reduce(total)
    close(total / dist.get_world_size(), theirs.loss, tolerance, "the loss")
    norms = [nn.utils.clip_grad_norm_(net.parameters(), 1) for net in (model, plain)]
    close(*norms, tolerance, "the norm")
    for net in (model, plain):
        torch.optim.SGD(net.parameters(), lr=0.3).step()
        net.zero_grad()
    same_weights(model, plain, tolerance)
    # Only now, when the head has changed.
    real = share.get("attention_mask", torch.ones_like(share["labels"])).bool()
    expected = theirs.logits.chunk(ranks)[dist.get_rank() % ranks]
    close(ours.logits[real], expected[real], 10 * tolerance, "the logits")
    # So that the next step's differences are its own.
    plain.load_state_dict(model.state_dict())
    return ours


def same_generation(model, plain):
    prompt = torch.tensor([[5, 6, 7 + dist.get_rank()]])
    # The ranks stop at different times.
    options = {"max_new_tokens": 3 + dist.get_rank(), "do_sample": False, "pad_token_id": 0}
    ours, theirs = (net.eval().generate(prompt, **options) for net in (model, plain))
    assert torch.equal(ours, theirs)


@check
def native(kind, layout):
    model, plain = pair(kind, layout)
    assert xlaunch.plan(model).why_not_native == "", xlaunch.plan(model)
    assert is_native(step(model, plain))
    if "size" not in layout:
        # Some families must take these in Python.
        step(model, plain, "left")
        step(model, plain, "packed")
    same_generation(model, plain)


@check
def own_forward(kind, layout):
    os.environ["XLAUNCH_NATIVE_BLOCKS"] = "false"
    model, plain = pair(kind, layout)
    del os.environ["XLAUNCH_NATIVE_BLOCKS"]
    assert not is_native(step(model, plain))
    for net in (model, plain):
        net.gradient_checkpointing_enable()
    step(model, plain, "left")
    same_generation(model, plain)


@check
def padded_left_packed_and_checkpointed():
    model, plain = pair("llama")
    model.gradient_checkpointing_enable()
    assert all(is_native(step(model, plain, form)) for form in ("left", "packed"))


@check
def a_loss_on_the_logits():
    model, plain = pair("llama")

    def z_loss(outputs, batch):
        return (outputs.logits.logsumexp(-1).square() * batch["attention_mask"]).mean()

    assert is_native(step(model, plain, extra=z_loss))
    assert not is_native(step(model, plain, extra=z_loss))


@check
def changed_models_run_their_own_forward():
    def epsilon(model):
        model.model.norm.variance_epsilon = 0.3

    def hook(model):
        model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: 2 * output)

    def forward(model):
        model.model.layers[1].mlp.forward = torch.tanh

    def part(model):
        model.model.layers[0].mlp.act_fn = nn.ReLU()

    def rotation(model):
        model.model.rotary_emb.inv_freq *= 2

    def frozen(model):
        model.model.layers[0].requires_grad_(False)

    def gradient_hook(model):
        model.lm_head.weight.register_hook(lambda gradient: gradient * 2)

    for change in (epsilon, hook, forward, part, rotation, frozen, gradient_hook):
        assert not is_native(step(*pair("llama", change=lambda m, c=change: c(m) or m))), change
    for change in (hook, part, frozen):
        model, plain = pair("llama")
        change(model), change(plain)
        assert not is_native(step(model, plain)), change

    modeling = transformers.models.llama.modeling_llama
    usual, modeling.apply_rotary_pos_emb = modeling.apply_rotary_pos_emb, lambda q, k, *_: (q, k)
    model, plain = pair("llama")
    assert "apply_rotary_pos_emb has been patched" in xlaunch.plan(model).why_not_native
    step(model, plain)
    modeling.apply_rotary_pos_emb = usual


@check
def mixed_precision():
    model, plain = pair("llama", autocast=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        assert is_native(step(model, plain, tolerance=3e-2))
    model, plain = pair("llama", change=lambda model: model.to(torch.bfloat16))
    assert is_native(step(model, plain, tolerance=3e-2))


@check
def adapters(layout):
    import peft

    for options in ({}, {"use_dora": True}, {"modules_to_save": ["norm"]}):
        config = {"r": 3, "target_modules": "all-linear", "init_lora_weights": False} | options
        model, plain = pair(
            "mistral", layout, lambda m, c=config: peft.get_peft_model(m, peft.LoraConfig(**c))
        )
        step(model, plain)
        with model.disable_adapter(), plain.disable_adapter():
            same_generation(model, plain)
        step(model.train(), plain.train())
        merged = [net.merge_and_unload() for net in (model, plain)]
        same_weights(*merged, 1e-4)
        same_generation(*merged)


@check
def quantised_moved_and_resumed():
    import bitsandbytes
    import peft

    def make():
        torch.manual_seed(1)
        four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = load("wide", quantization_config=four_bits, device_map={"": "cpu"})
        return peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False)).train()

    with xlaunch.deferred_loading():
        model = make().to("cpu")
    model, plain = xlaunch.shard(model, strategy="zero3").to("cpu"), make()
    ids = torch.arange(9).unsqueeze(0)
    for net, bits in ((model, 8), (plain, 32)):
        state = None
        for _ in range(2):
            trained = [p for p in net.parameters() if p.requires_grad]
            optimizer = getattr(bitsandbytes.optim, f"AdamW{bits}bit")(trained, lr=1e-2)
            if state:
                optimizer.load_state_dict(state)
            net(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            state = copy.deepcopy(optimizer.state_dict())
    same_weights(model, plain, 1e-4)


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@check
def quantised_stays_in_its_file(kind, bits):
    """Both when it is quantised on loading, and when it was saved so."""
    import peft

    config = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    on_host = {"device_map": {"": "cpu"}}
    ids = torch.arange(9).unsqueeze(0)
    plain = load(kind, quantization_config=config, **on_host)
    plain.save_pretrained(f"saved-{kind}-{bits}")
    dist.barrier()
    whole = sum(p.nbytes for p in plain.parameters())
    expected = peft.prepare_model_for_kbit_training(plain)(ids).logits
    for name, options in ((kind, {"quantization_config": config}), (f"saved-{kind}-{bits}", {})):
        before = resident_bytes()
        with xlaunch.deferred_loading():
            model = peft.prepare_model_for_kbit_training(load(name, **options, **on_host))
        if kind == "large":
            assert resident_bytes() - before < whole / 4
        assert torch.equal(xlaunch.shard(model, strategy="zero3")(ids).logits, expected)
    # And if the script uses it before it is sharded.
    with xlaunch.deferred_loading():
        model = peft.prepare_model_for_kbit_training(load(name, **on_host))
    assert torch.equal(model(ids).logits, expected)
    assert torch.equal(xlaunch.shard(model, strategy="zero3")(ids).logits, expected)


@check
def changed_before_it_is_sharded():
    def change(model):
        halved = model.lm_head.weight.data.to(torch.bfloat16)
        halved.mul_(0.5)
        model.lm_head.weight.data = halved.float()
        model.model.norm.weight.data += 1
        twin = copy.deepcopy(model)
        model.model.layers[0].mlp.up_proj.weight.data.zero_()
        return twin.half().float()

    assert is_native(step(*pair("llama", change=change)))


@check
def saved_whole(kind):
    model, plain = pair(kind)
    step(model, plain)
    model.save_pretrained(f"saved-{kind}")
    dist.barrier()
    same_weights(load(f"saved-{kind}"), plain, 1e-4)


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@check
def no_rank_holds_the_model(kind):
    """The file is in bf16, so that plain loading would make a whole copy in fp32."""
    load("llama")
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before, own = peak_bytes(), resident_bytes()
    with xlaunch.deferred_loading():
        model = load(kind, dtype=torch.float32)
    whole = 4 * model.num_parameters()
    # The pages of the file that the kernel maps ahead are its cache, which all ranks share.
    assert resident_bytes() - own < whole / 16
    model.requires_grad_(False)
    xlaunch.shard(model, strategy="zero3")
    Path("/proc/self/clear_refs").write_text("5")
    with torch.no_grad():
        model(torch.arange(4).unsqueeze(0))
    model.save_pretrained("saved-large")
    assert peak_bytes() - before < whole * (1 / dist.get_world_size() + 0.4)


@check
def destroyed_group():
    """A script may save after it has ended its training. This check comes last."""
    model, plain = pair("llama")
    step(model, plain)
    rank = dist.get_rank()
    dist.destroy_process_group()
    if rank == 0:
        same_weights(model, plain, 1e-4)
        close(*(net(torch.tensor([[4, 5]])).logits for net in (model, plain)), 1e-4)
        print("passed destroyed_group.")
    raise SystemExit


if __name__ == "__main__":
    main()
