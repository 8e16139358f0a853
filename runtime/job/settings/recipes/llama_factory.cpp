// LLaMA-Factory's keys, as its version 0.9.5 has them. The rest of its recipes are the Trainer's.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/job/settings/adapter_spec.h"
#include "runtime/job/settings/recipes/translation.h"
#include "runtime/job/settings/table/row.h"

namespace xlaunch {
namespace {

constexpr std::string_view factory_housekeeping =
    "plot_loss overwrite_cache preprocessing_batch_size data_shared_file_system "
    "media_dir flash_attn enable_liger_kernel use_unsloth* use_v1_kernels use_reentrant_gc "
    "use_kv_cache upcast_* offload_folder infer_* quantization_device_map resize_vocab "
    "print_param_status include_effective_tokens_per_second compute_accuracy eval_on_each_dataset "
    "ignore_pad_token_for_loss freeze_vision_tower freeze_multi_modal_projector freeze_trainable_* "
    "freeze_extra_modules image_* video_* audio_* crop_to_patches use_swanlab swanlab_* ray_* "
    "resources_per_worker placement_strategy master_addr master_port enable_torch_profiler "
    "profiler_* profile_modules vllm_* sglang_* export_* galore_* apollo_* badam_* pissa_iter "
    "pissa_convert oft_* fp8_* ppo_* simpo_gamma loraplus_lr_embedding asft_alpha eaft_alpha";

const std::vector<MissingMethod>& factory_methods() {
  static const std::vector<MissingMethod> methods{
      {"GaLore", "use_galore"},
      {"APOLLO", "use_apollo"},
      {"BAdam", "use_badam"},
      {"Adam-mini", "use_adam_mini"},
      {"the DFT loss", "use_dft_loss"},
      {"the ASFT or EAFT loss", "use_asft_loss use_eaft_loss"},
      {"LoRA+", "loraplus_lr_ratio"},
      {"PiSSA", "pissa_init"},
      {"LLaMA Pro", "use_llama_pro"},
      {"Mixture-of-Depths", "mixture_of_depths"},
      {"training in FP8", "fp8"},
      {"another attention", "shift_attn rope_scaling"},
      {"another engine", "use_mca use_kt use_hyper_parallel"},
      {"training from scratch", "train_from_scratch"},
      {"a frozen language model", "freeze_language_model"},
      {"a second adapter", "create_new_adapter adapter_folder"},
      {"a reference model of its own", "ref_model*"},
      {"a term beside the preference loss", "pref_ftx pref_bco_weight"},
      {"learning the last turn alone", "mask_history"},
      {"a default system message or tool format", "default_system tool_format"},
      {"changes to the tokenizer", "split_special_tokens new_special_tokens_config"},
      {"scores of generated text", "predict_with_generate"},
      {"a quantiser other than bitsandbytes", "quantization_method=bnb|bitsandbytes"}};
  return methods;
}

// What stands before and after each role's text. A $ is the end token.
struct PlainFormat {
  std::string_view system, after_system, user, after_user, after_answer, usual_system;

  std::string source() const {
    const auto text = [](std::string_view written) {
      std::string jinja;
      for (const std::string_view piece : pieces(written, '$')) {
        jinja += (piece.data() == written.data() ? "" : "{{ eos_token }}") + jinja_literal(piece);
      }
      return jinja;
    };
    const std::string opening =
        usual_system.empty() ? "" : text(system) + text(usual_system) + text(after_system);
    return fmt::format(
        "{{% if messages[0].role != 'system' %}}{}{{% endif %}}{{% for m in messages %}}"
        "{{% if m.role == 'system' %}}{}{{{{ m.content }}}}{}"
        "{{% elif m.role == 'user' %}}{}{{{{ m.content }}}}{}"
        "{{% elif m.role == 'assistant' %}}{{{{ m.content }}}}{}{{% endif %}}{{% endfor %}}",
        opening, text(system), text(after_system), text(user), text(after_user),
        text(after_answer));
  }
};

// Empty for a template that is not implemented.
std::string factory_template(const std::string& name) {
  static const std::map<std::string, PlainFormat> plain{
      {"default", {"System: ", "$\n", "Human: ", "$\nAssistant:", "$\n"}},
      {"alpaca",
       {"", "", "### Instruction:\n", "\n\n### Response:\n", "$\n\n",
        "Below is an instruction that describes a task. Write a response that appropriately "
        "completes the request.\n\n"}},
      {"zephyr",
       {"<|system|>\n", "$", "<|user|>\n", "$<|assistant|>\n", "$",
        "You are Zephyr, a helpful assistant."}}};
  if (plain.contains(name)) return plain.at(name).source();
  if (is_listed(name, "chatml llama2 llama3 mistral qwen3 qwen3_nothink qwen3_5")) return name;
  if (is_listed(name, "gemma gemma2 gemma3")) return "gemma3";
  if (name == "qwen") return "qwen_25";
  if (name == "phi") return "phi_35";
  if (name == "smollm") return "chatml";
  const bool is_own = is_listed(name,
                                "mistral_small ministral gemma4 gpt_oss phi4 "
                                "phi4_mini smollm2 qwen3_5_nothink");
  return is_own ? "tokenizer_default" : "";
}

std::string translate_stage(Translation& recipe) {
  const auto key = recipe.take("stage");
  std::string stage = key ? key->setting.value : "sft";
  if (is_listed(stage, "dpo kto rm")) {
    recipe.give("objective", stage == "rm" ? "reward" : stage, key.value());
    recipe.by_default("learning_rate", "5e-5");
  } else if (!is_listed(stage, "sft pt")) {
    recipe.object(key.value(), "is a stage that is not implemented; use pt, sft, rm, dpo or kto");
    recipe.pass_over("reward_model* top_k top_p temperature max_new_tokens");
  }
  if (stage == "dpo") {
    const auto loss = recipe.take("pref_loss");
    if (loss && !is_listed(loss->setting.value, "sigmoid hinge ipo")) {
      recipe.object(*loss, "is a loss that is not implemented; use sigmoid, hinge or ipo");
    } else if (loss) {
      recipe.give("loss_type", loss->setting.value, *loss);
    }
    recipe.rename("pref_beta>beta dpo_label_smoothing>label_smoothing");
  } else if (stage == "kto") {
    recipe.rename(
        "pref_beta>beta kto_chosen_weight>desirable_weight kto_rejected_weight>undesirable_weight");
  }
  recipe.pass_over("pref_beta pref_loss dpo_label_smoothing kto_*");
  if (stage == "pt") recipe.by_default("packing", "true");
  return stage;
}

void translate_factory_adapter(Translation& recipe) {
  const auto type = recipe.take("finetuning_type");
  if (type && type->setting.value != "lora") {
    if (type->setting.value != "full") {
      recipe.object(*type, "is a kind of tuning that is not implemented; use lora or full");
    }
    recipe.pass_over("lora_* use_rslora use_dora additional_target");
    return;
  }
  recipe.by_default("use_peft", "true");
  const auto targets = recipe.take("lora_target");
  if (targets && targets->setting.value != "all") {
    recipe.give("lora_target_modules", targets->setting.value, *targets);
  }
  recipe.rename("additional_target>lora_modules_to_save");
  // An adapter that is trained further has its own.
  const char* unless = "adapter_name_or_path";
  recipe.by_default("lora_target_modules", linear_modules, unless);
  const int64_t rank = parse_integer(recipe.text("lora_rank")).value_or(8);
  recipe.by_default("lora_alpha", std::to_string(2 * rank), unless);
}

void translate_factory_quantization(Translation& recipe) {
  if (const auto bits = recipe.take_if_on("quantization_bit")) {
    const std::string& count = bits->setting.value;
    if (!is_listed(count, "4 8")) return recipe.object(*bits, "is not implemented; use 4 or 8");
    recipe.give(fmt::format("load_in_{}bit", count), "true", *bits);
    if (count == "4") {
      recipe.rename(
          "quantization_type>bnb_4bit_quant_type double_quantization>bnb_4bit_use_double_quant");
      recipe.by_default("bnb_4bit_use_double_quant", "true");
    }
  }
  recipe.pass_over("quantization_type double_quantization");
}

// A stream's sources take turns, each as often as its probability says. Empty if they are joined.
std::vector<std::string> take_interleaving(Translation& recipe) {
  const auto strategy = recipe.take_if_on("mix_strategy");
  const size_t count = split_list(recipe.text("dataset")).size();
  if (!strategy || strategy->setting.value == "concat" || count < 2) {
    recipe.pass_over("interleave_probs");
    return {};
  }
  const auto chances = recipe.take_if_on("interleave_probs");
  if (!recipe.is_on("streaming") && !recipe.has_flag("streaming")) {
    recipe.object_to_method(*strategy, "interleaving data that is not streamed");
    return {};
  }
  std::vector<std::string> shares =
      chances ? list_items(chances->setting.value) : std::vector<std::string>(count, "1");
  if (shares.size() == count) return shares;
  recipe.object(chances.value(), "needs one number for each data set; correct it");
  return {};
}

void translate_factory_data(Translation& recipe, std::string_view stage) {
  const auto folder = recipe.take("dataset_dir");
  const std::vector<std::string> shares = take_interleaving(recipe);
  if (const auto key = recipe.take_if_on("tokenized_path")) {
    if (is_there(key->setting.value)) {
      recipe.object(*key, "holds rows that would replace `dataset`; remove it to read that again");
    }
    recipe.pass_over(*key);
  }
  for (const auto& [theirs, ours] :
       {std::pair{"dataset", "datasets"}, {"eval_dataset", "eval_datasets"}}) {
    const auto key = recipe.take_if_on(theirs);
    if (!key) continue;
    Json sources = Json::array();
    for (const std::string& name : split_list(key->setting.value)) {
      Json source{{"path", name}, {"dataset_info", folder ? folder->setting.value : "data"}};
      if (stage == "pt") source["dataset_text_field"] = "text";
      if (key->name == "dataset" && !shares.empty()) source["weight"] = shares[sources.size()];
      sources.push_back(source);
    }
    recipe.give(ours, sources.dump(), *key);
  }
  if (const auto most = recipe.take_if_on("max_samples")) {
    recipe.give("max_train_samples", most->setting.value, *most);
    recipe.give("max_eval_samples", most->setting.value, *most);
  }
  if (const auto size = recipe.take_if_on("val_size")) {
    recipe.give("test_split_size", size->setting.value, *size);
  }
  if (const auto key = recipe.take("template"); key && stage != "pt") {
    const std::string chosen = factory_template(key->setting.value);
    if (!chosen.empty()) {
      recipe.give("chat_template", chosen, *key);
    } else if (!recipe.has_flag("chat_template")) {
      recipe.object(*key,
                    "is a template that is not implemented; add --chat_template tokenizer_default "
                    "for the model's own");
    }
    if (key->setting.value == "qwen3_5_nothink") {
      recipe.by_default("chat_template_kwargs", R"({"enable_thinking": false})");
    }
  }
  if (const auto key = recipe.take("enable_thinking")) {
    recipe.give("chat_template_kwargs", Json{{"enable_thinking", key->setting.value}}.dump(), *key);
  }
  if (const auto key = recipe.take_if_on("train_on_prompt")) {
    recipe.give("completion_only_loss", "false", *key);
    recipe.give("assistant_only_loss", "false", *key);
  }
  if (const auto key = recipe.take_if_on("neat_packing")) {
    recipe.take("packing");
    recipe.give("packing", "true", *key);
  }
  if (const auto key = recipe.take_if_on("disable_shuffling")) {
    recipe.give("shuffle", "false", *key);
  }
  recipe.by_default("instruction_style", "lines");
  recipe.by_default("max_length", "2048");
}

}  // namespace

void translate_llama_factory(Translation& recipe) {
  recipe.object_to(factory_methods());
  translate_factory_data(recipe, translate_stage(recipe));
  translate_factory_adapter(recipe);
  translate_factory_quantization(recipe);
  recipe.rename(
      "cutoff_len>max_length moe_aux_loss_coef>router_aux_loss_coef "
      "early_stopping_steps>early_stopping_patience");
  if (const auto key = recipe.take_if_on("add_tokens")) {
    const auto special = recipe.take_if_on("add_special_tokens");
    recipe.give("add_special_tokens",
                key->setting.value + (special ? "," + special->setting.value : ""), *key);
  }
  if (const auto key = recipe.take_if_on("use_muon")) recipe.give("optim", "muon", *key);
  // Here the master weights stay in fp32.
  if (const auto key = recipe.take_if_on("pure_bf16")) recipe.give("bf16", "true", *key);
  if (!recipe.take_if_on("disable_gradient_checkpointing")) {
    recipe.by_default("gradient_checkpointing", "true");
  }
  if (recipe.is_on("do_eval")) recipe.by_default("do_train", "false");
  recipe.by_default("router_aux_loss_coef", "0");
  recipe.pass_over(factory_housekeeping);
}

}  // namespace xlaunch
