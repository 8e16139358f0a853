"""xlaunch's sharded engine for a PyTorch model and its own training loop.

model = xlaunch.shard(model, strategy="zero3")
optimizer = torch.optim.AdamW(model.parameters())
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from xlaunch._api import Plan, deferred_loading, load_state, no_sync, plan, save_state, shard
    from xlaunch._refusal import Refusal

__all__ = [
    "Plan",
    "Refusal",
    "deferred_loading",
    "load_state",
    "no_sync",
    "plan",
    "save_state",
    "shard",
]


def __getattr__(name: str) -> object:
    """Every worker imports this package as it starts, and only some want PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'xlaunch' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("xlaunch._refusal" if name == "Refusal" else "xlaunch._api"), name)
