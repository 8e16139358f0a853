"""Checks of `xlaunch.shard` on hand-written modules. Each rank also trains a plain copy."""

import contextlib
import copy
import io
import os

import torch
import torch.distributed as dist
import xlaunch
from checks import check, close, main, mean, own, same_weights
from torch import nn
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH = 23, 12


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 31)
        self.down = nn.Linear(31, WIDTH, bias=False)
        self.gain = nn.Parameter(torch.tensor(0.7))
        self.unused = nn.Parameter(torch.ones(5))

    def forward(self, x):
        return x + self.gain * self.down(self.up(self.norm(x)).tanh())


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.blocks[1].up.requires_grad_(False)
        self.register_buffer("offset", torch.randn(WIDTH))
        self.reentrant = reentrant

    def forward(self, ids, order=range(4)):
        x = self.embedding(ids[:, :-1]) + self.offset
        for block in (self.blocks[place] for place in order):
            x = (
                block(x)
                if self.reentrant is None
                else checkpoint(block, x, use_reentrant=self.reentrant)
            )
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1).float(), ids[:, 1:].flatten())


def pair(strategy, plain=None, **settings):
    plain = plain or Net()
    return xlaunch.shard(copy.deepcopy(plain), strategy=strategy, **settings), plain


def batch():
    return torch.randint(WORDS, (6, 9))


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.1)


def refused(words, action):
    try:
        action()
    except xlaunch.Refusal as refusal:
        assert words in str(refusal), refusal
    else:
        raise AssertionError(f"not refused: {words}")


def train(model, plain, optimizers=None, steps=3, loss=lambda net, ids: net(ids), tolerance=2e-5):
    optimizers = optimizers or (adamw(model), adamw(plain))
    for _ in range(steps):
        first, second = batch(), batch()
        with xlaunch.no_sync(model):
            loss(model, own(first)).backward()
        ours = loss(model, own(second))
        ours.backward()
        loss(plain, first).backward()
        theirs = loss(plain, second)
        theirs.backward()
        close(mean(ours), theirs, tolerance, "the loss")
        norms = [nn.utils.clip_grad_norm_(net.parameters(), 0.5) for net in (model, plain)]
        close(*norms, tolerance, "the norm")
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    same_weights(model, plain, tolerance)
    return optimizers


@check
def tied_frozen_and_unused(strategy):
    model, plain = pair(strategy)
    assert xlaunch.plan(model).strategy == strategy
    assert [(n, p.shape, p.dtype, p.requires_grad) for n, p in model.named_parameters()] == [
        (n, p.shape, p.dtype, p.requires_grad) for n, p in plain.named_parameters()
    ]
    train(model, plain)
    assert model.head.weight is model.embedding.weight
    assert torch.equal(model.blocks[0].unused, torch.ones(5))


@check
def ranks_start_alike(strategy):
    plain = Net()
    torch.manual_seed(dist.get_rank())
    same_weights(xlaunch.shard(Net(), strategy=strategy), plain, 0)


@check
def checkpointing(strategy):
    for reentrant in (False, True):
        train(*pair(strategy, Net(reentrant)))


@check
def blocks_in_any_order(strategy):
    """Each rank skips, repeats and reorders blocks in a way of its own."""
    orders = [[3, 0, 0, 2], [1], [2, 1, 0, 3, 1]][: dist.get_world_size()]
    model, plain = pair(strategy)

    def loss(net, ids):
        if net is model:
            return net(ids, orders[dist.get_rank()])
        return sum(map(net, ids.chunk(len(orders)), orders)) / len(orders)

    train(model, plain, loss=loss)


@check
def two_calls_and_a_penalty(strategy):
    def loss(net, ids):
        penalty = sum(p.square().sum() for p in net.blocks[2].parameters())
        return net(ids) + 0.5 * net(ids.flip(1)) + 1e-2 * penalty

    train(*pair(strategy), loss=loss)


@check
def gradients_look_whole(strategy):
    model, plain = pair(strategy)
    ids = batch()
    model(own(ids)).backward()
    plain(ids).backward()
    for net in (model, plain):
        nn.utils.clip_grad_value_(net.parameters(), 0.05)
        net.blocks[0].up.weight.grad[:3] = 0
        net.blocks[2].gain.grad = torch.tensor(3.0)
        net.blocks[3].down.weight.grad = None
    for (name, ours), theirs in zip(model.named_parameters(), plain.parameters()):
        assert (ours.grad is None) == (theirs.grad is None), name
        if ours.grad is not None:
            close(ours.grad.clone(), theirs.grad, what=name)
    close(*(nn.utils.clip_grad_norm_(net.parameters(), 0.01, "inf") for net in (model, plain)))
    for net in (model, plain):
        torch.optim.SGD(net.parameters(), lr=1).step()
        net.zero_grad(set_to_none=False)
    same_weights(model, plain)


@check
def one_rank_evaluates_and_saves(strategy):
    model, plain = pair(strategy)
    optimizers = train(model, plain, steps=1)
    ids = batch()
    if dist.get_rank() == 0:
        with torch.no_grad():
            close(model(ids), plain(ids))
        with torch.inference_mode():
            close(model(ids), plain(ids))
        file = io.BytesIO()
        torch.save([model.state_dict(), optimizers[0].state_dict()], file)
        weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        assert all(type(tensor) is torch.Tensor for tensor in weights.values())
        for number, entries in optimizers[1].state_dict()["state"].items():
            assert state["state"][number].keys() == entries.keys()
            for key, value in entries.items():
                close(state["state"][number][key], value, 1e-4, key)
        twin = copy.deepcopy(model)
        close(twin(ids), plain(ids))
        assert all(type(parameter) is nn.Parameter for parameter in twin.parameters())
    train(model, plain, optimizers, steps=1)


@check
def the_script_writes_to_weights_and_state(strategy):
    model, plain = pair(strategy)
    optimizers = train(model, plain, steps=1)
    for net, optimizer in zip((model, plain), optimizers):
        with torch.no_grad():
            net.blocks[0].up.weight.mul_(0.5)
            net.embedding.weight[3] = 0.25
        net.blocks[1].up.bias.data.fill_(0.1)
        net.blocks[2].down.weight.data = torch.full((WIDTH, 31), 0.01)
        net.blocks[3].up.bias.data += 1
        optimizer.state[net.blocks[0].up.weight]["exp_avg"][2:].zero_()
        net.to("cpu").float()
    same_weights(model, plain)
    train(model, plain, optimizers)
    other = nn.Parameter(torch.empty(0))
    other.data = model.head.weight.data
    close(other, plain.head.weight)
    fresh = Net().state_dict()
    for net in (model, plain):
        net.load_state_dict(fresh)
    train(model, plain, optimizers)


@check
def weights_swapped_out_and_back(strategy):
    """As code for a running mean of the weights does."""
    model, plain = pair(strategy)
    optimizers = train(model, plain, steps=1)
    ids, losses = batch(), []
    for net in (model, plain):
        kept = [p.data for p in net.parameters()]
        for p in net.parameters():
            p.data = p.data * 0.5
        with torch.no_grad():
            losses.append(net(ids))
        for p, values in zip(net.parameters(), kept):
            p.data = values
    close(*losses)
    train(model, plain, optimizers, steps=1)
    if strategy != "zero3":
        # As cuDNN moves a recurrent layer's weights.
        with torch.no_grad():
            model.blocks[0].up.weight.set_(model.blocks[0].up.weight.clone())
        train(model, plain, optimizers, steps=2)


@check
def buffers_follow_the_first_rank(strategy):
    model, plain = pair(strategy)
    model(own(batch())).backward()
    model.offset += dist.get_rank()
    adamw(model).step()
    assert torch.equal(model.offset, plain.offset)


@check
def errors_that_the_script_catches(strategy):
    model, plain = pair(strategy)
    model(own(batch())).backward()
    kept = model.head.weight.grad.detach()
    model.zero_grad()
    model(own(batch())).backward()
    refused("clone() it before", kept.sum)
    model.zero_grad()

    xlaunch.save_state("other.pt", xlaunch.shard(nn.Linear(2, 2)))
    with contextlib.suppress(RuntimeError):
        xlaunch.load_state("other.pt", model)
    optimizer, _ = train(model, plain, steps=1)

    model(own(batch())).backward()
    optimizer.param_groups[0]["betas"] = None
    with contextlib.suppress(TypeError):
        optimizer.step()
    refused("partly updated", lambda: model(batch()))


class Sign(torch.optim.Optimizer):
    def __init__(self, parameters, lr, by_norm=False):
        super().__init__(parameters, {"lr": lr, "by_norm": by_norm})

    @torch.no_grad()
    def step(self, closure=None):
        self.state["steps"] = self.state.get("steps", 0) + 1
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                moment = self.state[p].setdefault("moment", torch.zeros_like(p)).lerp_(p.grad, 0.1)
                p.sub_(
                    moment / moment.norm() if group["by_norm"] else moment.tanh(),
                    alpha=group["lr"] / self.state["steps"],
                )


@check
def optimizers(strategy):
    kinds = [getattr(torch.optim, name) for name in ("Adagrad", "NAdam", "RMSprop", "ASGD")]
    for kind in [*kinds, Sign, lambda p, lr: torch.optim.AdamW(p, lr, fused=True, amsgrad=True)]:
        plain = Net()
        model = copy.deepcopy(plain)
        made_before = kind(model.parameters(), lr=1e-2), kind(plain.parameters(), lr=1e-2)
        train(xlaunch.shard(model, strategy=strategy), plain, made_before, tolerance=1e-4)

    model, plain = pair(strategy)
    muons = [torch.optim.Muon([b.down.weight for b in net.blocks], 1e-2) for net in (model, plain)]
    # It works in bf16.
    train(model, plain, muons, tolerance=5e-3)
    for unfit in (
        Sign(model.parameters(), 1, by_norm=True),
        torch.optim.Adafactor(model.parameters()),
    ):
        refused(f"the optimizer {type(unfit).__name__} needs whole", unfit.step)
    refused("the optimizer LBFGS", lambda: torch.optim.LBFGS(model.parameters()).step(lambda: 0))


@check
def closures_and_schedules(strategy):
    model, plain = pair(strategy)
    rows = [batch() for _ in range(3)]
    for net in (model, plain):
        optimizer = adamw(net)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=4)
        for ids in rows:

            def closure(net=net, ids=ids):
                net.zero_grad()
                loss = net(own(ids) if net is model else ids)
                loss.backward()
                return loss

            assert optimizer.step(closure) > 0
            schedule.step()
    same_weights(model, plain)


@check
def autocast_and_loss_scaling(strategy):
    def loss(net, ids):
        with torch.autocast("cpu", torch.bfloat16):
            return net(ids)

    train(*pair(strategy), loss=loss, tolerance=3e-2)
    for fused in (False, True):
        model, plain = pair(strategy)
        rows = [batch() for _ in range(3)]
        for net in (model, plain):
            scaler = torch.amp.GradScaler("cpu", init_scale=64)
            optimizer = torch.optim.AdamW(net.parameters(), 1e-2, fused=fused)
            for step, ids in enumerate(rows):
                overflows = step == 1 and (net is plain or dist.get_rank() == 1)
                factor = float("inf") if overflows else 1
                scaler.scale(net(own(ids) if net is model else ids) * factor).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            assert scaler.get_scale() == 32
        same_weights(model, plain)


@check
def saved_state(strategy, path):
    """The first launch saves, and any later one loads. In bf16, the fp32 values must come too."""
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        model = xlaunch.shard(Net().to(dtype), strategy=strategy)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        file = f"{path}-{dtype}.pt"

        def step(number, model=model, optimizer=optimizer):
            # All ranks have the same row, so that their number changes no rounding.
            model(torch.arange(number, number + 9).unsqueeze(0)).backward()
            optimizer.step()
            optimizer.zero_grad()

        is_first = not os.path.exists(file)
        if is_first:
            step(0), step(1)
            xlaunch.save_state(file, model, optimizer, step=2)
        else:
            assert xlaunch.load_state(file, model, optimizer) == {"step": 2}
        step(2)
        state = optimizer.state[model.blocks[0].up.weight]
        result = {
            "weights": state.get("xlaunch_master", model.blocks[0].up.weight.detach()),
            "moment": state["exp_avg"],
        }
        assert ("xlaunch_master" in state) == (dtype == torch.bfloat16)
        if is_first and dist.get_rank() == 0:
            torch.save(result, f"{file}.after")
        for name, expected in () if is_first else torch.load(f"{file}.after").items():
            close(result[name], expected, 1e-6, name)


@check
def prepared_again(strategy):
    model, plain = pair(strategy)
    optimizers = train(model, plain, steps=1)
    for net in (model, plain):
        net.blocks[1].up.requires_grad_(True)
    refused("blocks.1.up.weight was frozen", lambda: model(batch()).backward())
    train(xlaunch.shard(model, strategy=strategy), plain, optimizers)

    model.blocks[0].extra = nn.Parameter(torch.ones(2))
    model.blocks[0].extra.grad = torch.ones(2)
    refused("blocks.0.extra came into Net after", adamw(model).step)
    del model.blocks[0].extra
    ids = batch()
    close(model.double().eval()(ids), plain.double()(ids))
    refused("was given another shape, type or device", lambda: model.train()(ids))


@check
def offloaded_and_compiled(strategy):
    model, plain = pair(
        strategy, offload_optimizer="cpu", offload_param="cpu" if strategy == "zero3" else None
    )
    compiled = torch.compile(model, backend="eager")
    train(model, plain, loss=lambda net, ids: (compiled if net is model else net)(ids))


@check
def unlike_ranks(strategy):
    refused("differ in their parameters", lambda: xlaunch.shard(nn.Linear(2, 2 + dist.get_rank())))
    refused("weight is on the meta device", lambda: xlaunch.shard(nn.Linear(2, 2, device="meta")))
    refused("shard()'s strategy", lambda: xlaunch.shard(Net(), strategy="zero4"))
    refused(
        "Net runs its own Python forward",
        lambda: xlaunch.shard(Net(), tp_size=dist.get_world_size()),
    )


@check
def two_models_in_one_graph(strategy):
    first = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 8))
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    plain = nn.Sequential(first, nn.TransformerEncoder(layer, 2))
    model = copy.deepcopy(plain)
    for part in model:
        xlaunch.shard(part, strategy=strategy)
    inputs = torch.randn(2, 6, 5, 4)
    for net in (model, plain):
        optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
        for x in inputs:
            net(own(x) if net is model else x)[..., 0].square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    same_weights(model, plain)
    with torch.no_grad():
        close(model.eval()(inputs[0]), plain.eval()(inputs[0]))


if __name__ == "__main__":
    main()
