"""Small Gemma models, with every option on in one of them."""

import copy
import math

import torch
import transformers
from support.plain_loop import plain_loop
from support.training import SMALL_LLAMA

SLIDING, FULL = "sliding_attention", "full_attention"
SMALL = SMALL_LLAMA | {"sliding_window": 5, "attention_bias": True, "pad_token_id": 3}
VISION_OF_GEMMA3 = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}

# The caps are low enough to bend most scores and logits.
GEMMA2 = SMALL | {
    "model_type": "gemma2",
    "query_pre_attn_scalar": 3,
    "attn_logit_softcapping": 0.7,
    "final_logit_softcapping": 1.5,
}
GEMMA3 = SMALL | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "query_pre_attn_scalar": 11,
    "sliding_window_pattern": 2,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 30.0},
        FULL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0},
    },
}

GEMMA4 = SMALL | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, FULL, FULL],
    "global_head_dim": 16,
    "final_logit_softcapping": 2.0,
    "hidden_size_per_layer_input": 0,
    # Scores are not scaled, and would else be too sharp to compare.
    "head_dim": 4,
}
# Two layers take the full keys and two the sliding ones; the first layer keeps its own to itself.
GEMMA4_SHARING = GEMMA4 | {
    "num_hidden_layers": 7,
    "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 4,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 7,
    "vocab_size_per_layer_input": 133,
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 3}
GEMMA4_DENSE = GEMMA4 | KEYS_AS_VALUES | {"num_kv_shared_layers": 1}
PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.7, "factor": 2.0}
GEMMA4_SPARSE = GEMMA4_DENSE | {
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 11,
    "use_bidirectional_attention": "vision",
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 30.0},
        FULL: PROPORTIONAL | {"rope_theta": 50.0},
    },
}
VISION_OF_GEMMA4 = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "patch_size": 2,
    "position_embedding_size": 4,
}
GEMMA4_UNIFIED = GEMMA4_DENSE | {"model_type": "gemma4_unified_text"}

GEMMAS = {
    "gemma2": GEMMA2,
    "gemma3_text": GEMMA3 | {"final_logit_softcapping": 2.0, "tie_word_embeddings": False},
    "gemma3": {
        "model_type": "gemma3",
        "text_config": GEMMA3,
        "vision_config": VISION_OF_GEMMA3,
        "mm_tokens_per_image": 4,
    },
    "gemma4-sharing": GEMMA4_SHARING,
    "gemma4-sparse": GEMMA4_SPARSE,
    "gemma4": {
        "model_type": "gemma4",
        "text_config": GEMMA4_SHARING,
        "vision_config": VISION_OF_GEMMA4,
    },
    "gemma4_unified": {"model_type": "gemma4_unified", "text_config": GEMMA4_UNIFIED},
}


SGD = {
    "optim": "sgd",
    "sgd_momentum": 0.9,
    "learning_rate": 0.02,
    "weight_decay": 0.1,
    "max_grad_norm": 0,
    "lr_scheduler_type": "constant",
    "shuffle": False,
    "max_steps": 3,
}
RECOMPUTED = {"strategy": "zero3", "gradient_checkpointing": True}


def train_plainly(model, rows, rate=SGD["learning_rate"]):
    """The curve that a job with the settings SGD must follow."""

    def sgd(groups):
        return torch.optim.SGD(groups, lr=rate, momentum=0.9, weight_decay=0.1)

    return plain_loop(model, rows, 5, 1, sgd, "constant", 0, clip=math.inf)


def config_of(kind, changes=None):
    return transformers.AutoConfig.for_model(**copy.deepcopy(GEMMAS[kind] | (changes or {})))


def make_gemma(folder, kind, changes=None, dtype=torch.float32):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config_of(kind, changes))
    # Vectors start as all zeros or all ones, which would hide a mix-up between them.
    for tensor in model.state_dict().values():
        if tensor.dim() == 1:
            tensor.add_(torch.randn_like(tensor), alpha=0.1)
    model.to(dtype).save_pretrained(folder)
    return folder


def load(folder, dtype=torch.float32, **options):
    """Of the implementations that run on a CPU, only the eager one caps attention's scores."""
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager", **options
    )
