"""Ordinary uses of Accelerator, the Trainer and TRL: OUTPUT, and then the names of some."""

import sys
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator
from common import QUIET, RANK, RANKS, ROWS, die_once, record, sentences, train, unfinished
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("chat", pad_token="<|end|>")
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
ROWS_OF_IDS = [tokenizer(text) for text in sentences(48)]
SHORT = QUIET | {
    "per_device_train_batch_size": ROWS,
    "per_device_eval_batch_size": ROWS,
    "learning_rate": 2e-3,
    "weight_decay": 0.1,
    "max_steps": 4,
    "save_steps": 2,
}


def load():
    return AutoModelForCausalLM.from_pretrained("chat")


def trainer(folder, model=None, **changes):
    arguments = TrainingArguments(folder, **SHORT | changes)
    return Trainer(model or load(), arguments, collator, ROWS_OF_IDS, ROWS_OF_IDS[:6])


def best_of_evaluations(folder):
    """The worst, really, which is an early one."""
    made = trainer(
        folder,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        save_strategy="best",
        load_best_model_at_end=True,
        metric_for_best_model="eval_loss",
        greater_is_better=True,
    )
    record(folder, -1, eval_loss=made.evaluate()["eval_loss"])
    train(made)


def resumed(folder):
    """A second launch, with any number of ranks, finds the first's checkpoint and ends the job."""

    class Pause(transformers.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            control.should_training_stop |= state.global_step == 2 and RANKS > 1

    made = trainer(folder, gradient_checkpointing=True)
    made.add_callback(Pause)
    train(made)


def smoothed_labels(folder):
    train(trainer(folder, label_smoothing_factor=0.1, optim="adamw_torch"))


def lora(folder):
    import peft

    config = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    train(trainer(folder, peft.get_peft_model(load(), config), gradient_checkpointing=True))


def classifier(folder):
    class Own(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "chat", pad_token_id=tokenizer.pad_token_id
    )
    rows = [dict(row, label=len(row["input_ids"]) % 2) for row in ROWS_OF_IDS]
    train(
        Own(
            model,
            TrainingArguments(folder, **SHORT),
            train_dataset=rows,
            processing_class=tokenizer,
        )
    )


def encoder_and_decoder(folder):
    config = transformers.T5Config(
        vocab_size=300,
        d_model=24,
        d_kv=6,
        d_ff=31,
        num_layers=2,
        num_heads=4,
        dropout_rate=0,
        decoder_start_token_id=0,
    )
    rows = [dict(row, labels=(row["input_ids"] * 2)[:6]) for row in ROWS_OF_IDS]
    arguments = transformers.Seq2SeqTrainingArguments(
        folder, predict_with_generate=True, generation_max_length=5, **SHORT
    )
    model = transformers.T5ForConditionalGeneration(config)
    made = transformers.Seq2SeqTrainer(
        model, arguments, transformers.DataCollatorForSeq2Seq(tokenizer), rows
    )
    train(made)
    record(folder, 9, generated=made.predict(rows[:6]).predictions.sum())


def accumulating_loop(folder):
    accelerator = Accelerator(gradient_accumulation_steps=2)
    model, reference = load(), accelerator.prepare_model(load(), evaluation_mode=True)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    rows = torch.randint(256, (36, 12), generator=torch.Generator().manual_seed(0))
    model, optimizer, loader = accelerator.prepare(
        model.train(), optimizer, torch.utils.data.DataLoader(rows, ROWS)
    )
    state, first = Path(folder, "state"), 0
    if state.exists():
        accelerator.load_state(state)
        loader, first = accelerator.skip_first_batches(loader, 2), 2
    for step, ids in enumerate(loader, first):
        die_once(folder, step)
        with accelerator.accumulate(model):
            outputs = model(ids, labels=ids)
            accelerator.backward(outputs.loss)
            if accelerator.sync_gradients:
                record(folder, step, grad_norm=accelerator.clip_grad_norm_(model.parameters(), 1))
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            drift = (outputs.logits - reference(ids).logits).square().mean()
        record(folder, step, **accelerator.reduce({"loss": outputs.loss, "drift": drift}, "mean"))
        if step == 1:
            accelerator.save_state(state)
    accelerator.save_model(model, f"{folder}/final")


def sft(folder, rows=None, peft_config=None, **changes):
    import datasets
    import trl

    rows = rows or {
        "messages": [
            [{"role": "user", "content": t}, {"role": "assistant", "content": t[::-1]}]
            for t in sentences(24)
        ]
    }
    arguments = trl.SFTConfig(folder, **SHORT | {"bf16": False} | changes)
    made = trl.SFTTrainer(
        "chat", arguments, train_dataset=datasets.Dataset.from_dict(rows), peft_config=peft_config
    )
    train(made, ("loss", "grad_norm", "entropy", "mean_token_accuracy"))


def sft_in_bf16(folder):
    sft(folder, bf16=True)


def sft_without_padding(folder):
    sft(
        folder,
        {"prompt": sentences(24), "completion": sentences(24, 1)},
        padding_free=True,
        max_length=None,
    )


def sft_with_lora(folder):
    import peft

    sft(folder, peft_config=peft.LoraConfig(r=4))


def dpo(folder, **changes):
    import datasets
    import trl

    rows = {name: sentences(24, seed) for seed, name in enumerate(("prompt", "chosen", "rejected"))}
    arguments = trl.DPOConfig(folder, bf16=False, **SHORT | changes)
    train(trl.DPOTrainer("chat", args=arguments, train_dataset=datasets.Dataset.from_dict(rows)))


def dpo_with_a_moving_reference(folder):
    """TRL's checkpoints lack the reference, so after a fault this one starts again."""
    dpo(folder, sync_ref_model=True, ref_model_sync_steps=2, save_strategy="no")


def loader_workers_and_compile(folder):
    train(trainer(folder, dataloader_num_workers=1, torch_compile=RANKS > 1))


def grpo(folder):
    """Its samples differ with the ranks, so it has no plain twin."""
    import datasets
    import trl

    def length(completions, **others):
        return [float(len(text)) for text in completions]

    options = {
        "num_generations": 3,
        "max_completion_length": 6,
        "beta": 0.1,
        "max_steps": 2,
        "bf16": False,
    }
    rows = datasets.Dataset.from_dict({"prompt": sentences(12)})
    train(trl.GRPOTrainer("chat", length, trl.GRPOConfig(folder, **SHORT | options), rows))


for folder in unfinished(f"{sys.argv[1]}/{name}" for name in sys.argv[2:]):
    name = Path(folder).name
    transformers.set_seed(0)
    globals()[name](folder)
    if RANK == 0:
        print(f"finished {name}.", file=sys.stderr, flush=True)
    transformers.training_args.AcceleratorState._reset_state()
