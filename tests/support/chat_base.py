"""A small base model that has never seen the special tokens of chat templates."""

import json

import torch
import transformers
from support.preparing import chat
from support.training import make_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# An id for each byte, then these.
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>"]
SPECIAL += ["<|start|>", "<|message|>", "<|channel|>", *(f"<|unused_{i}|>" for i in range(8))]
ID = {token: 256 + i for i, token in enumerate(SPECIAL)}
END_OF_TEXT, START, END = 256, 257, 258
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHATS = [{"messages": chat(f"{n}+1?", str(n + 1))} for n in range(5)]


def make_chat_base(folder, tied=True, template=CHATML, noise=0.0):
    """All special tokens but the first have one row, give or take `noise` of its size."""
    sizes = {"vocab_size": 256 + len(SPECIAL), "bos_token_id": None, "eos_token_id": END_OF_TEXT}
    make_model(folder, tie_word_embeddings=tied, **sizes)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        for table in model.get_input_embeddings().weight, model.lm_head.weight:
            table[START:] = table[-1] * (1 + noise * torch.randn_like(table[START:]))
    model.save_pretrained(folder)

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": SPECIAL[0]}))
    return folder


def prompt_of(folder, row):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    messages = row["messages"][:-1]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
