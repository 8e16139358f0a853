#include <cstdlib>
#include <nlohmann/json.hpp>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "env/process/spawn.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/plan/job_request.h"
#include "launcher/plan/stored_settings.h"
#include "runtime/folder/commands.h"
#include "runtime/folder/model_card.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/result.h"
#include "runtime/job/adapter/adapter_files.h"

namespace xlaunch {
namespace {

constexpr const char* measured_rows = "32";

struct ExportRequest {
  std::string source;
  bool overwrites = false;
  bool merges = false;
  bool measures = true;
  std::string dtype = "auto";
  std::string gguf_type = "f16";
  std::string data;
  // What says how to load an adapter's base.
  Settings base;

  bool changes_weights() const { return merges || dtype.ends_with("16"); }
};

// The folder or checkpoint that holds the weights of a run's result, or else the source itself.
fs::path weights_of(const fs::path& source) {
  if (!is_run_folder(source)) return source;
  settle_if_idle(source);
  const Result result = guess_result(source);
  return result.is_final_model ? source : result.checkpoint.value();
}

ExportRequest read_export(const Invocation& call, bool is_gguf) {
  ExportRequest request{.source = call.arguments[0],
                        .overwrites = is_switched_on(call.options, "overwrite_output_dir"),
                        .merges = is_switched_on(call.options, "merge")};
  // llama.cpp takes whole models.
  if (is_gguf) request.merges |= is_there(weights_of(request.source) / adapter_config_file);
  for (const auto& [name, setting] : call.options) {
    const auto require = [&](bool is_met, const char* what) {
      if (!is_met) refuse("{} needs {}; add that, or leave it out", setting.source, what);
    };
    if (name == "save_dtype") {
      require(!is_gguf, "a folder as OUT, where a GGUF file has --gguf_type");
      request.dtype = setting.to_choice({"auto", "fp32", "bf16", "fp16"});
    } else if (name == "gguf_type") {
      require(is_gguf, "an OUT that ends in .gguf");
      request.gguf_type = setting.to_choice({"f16", "bf16", "q8_0"});
    } else if (name == "measure_loss") {
      request.measures = setting.to_bool();
    } else if (name == "data_path") {
      request.data = setting.value;
    } else if (name != "overwrite_output_dir" && name != "merge") {
      require(request.merges, "--merge");
      request.base[name] = setting;
    }
  }
  if (!request.data.empty() && !is_gguf && !request.changes_weights()) {
    refuse(
        "--data_path needs --merge, a --save_dtype of 16 bits or an OUT that ends in .gguf; add "
        "one, or leave it out");
  }
  return request;
}

// Hands the adapter's settings on to the worker, and returns its base's folder, fetched if need be.
std::string prepare_merge(const ExportRequest& request) {
  const fs::path adapter = weights_of(request.source);
  JobSettings settings;
  for (const auto& [name, setting] : request.base) settings.set(name, setting);
  if (!fs::exists(adapter / adapter_config_file)) {
    refuse("{}: has no {}, so there is nothing to merge; name an adapter, or leave --merge out",
           adapter.string(), adapter_config_file);
  }
  settings.set("adapter_name_or_path", {adapter, "xlaunch export"});
  adopt_adapter_config(settings);
  if (settings.has("lora_task_type")) settings.set("objective", {"reward", "xlaunch export"});
  ::setenv(settings_variable, settings.serialize().c_str(), 1);
  return run_prepare("weights", settings);
}

void run_helper(const char* program, const Arguments& arguments) {
  Arguments words{sibling_executable(program)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const Exit exit = run_and_capture(words).exit;
  if (exit.signal != 0) notice("the export ended with {}", signal_name(exit.signal));
  if (exit.status() != 0) throw PrepareFailed(exit.status());
}

void write_folder(const ExportRequest& request, const std::string& folder) {
  Arguments arguments{"export", request.source, folder, request.dtype,
                      request.overwrites ? "overwrite" : "keep"};
  if (request.merges) arguments.push_back(prepare_merge(request));
  run_helper("xlaunch-worker", arguments);
}

// Says how the loss of what was `written` compares, and returns that sentence. A model is named by
// the arguments of `xlaunch eval`. Nothing here can fail the export.
std::string compare_losses(const ExportRequest& request, const Arguments& written) {
  if (!request.measures) return "";
  const bool has_own_data = names_scorable_data(stored_data_settings(request.source));
  if (request.data.empty() && !has_own_data) {
    notice("the weights have changed; --data_path would show what that does to the loss");
    return "";
  }
  const auto measure = [&](const Arguments& model) {
    Arguments words{
        own_executable(),
        "--standalone",
        "--nproc_per_node=1",
        "eval",
        "--json",
        fmt::format("--max_eval_samples={}", measured_rows),
        request.data.empty() ? "--data_of=" + request.source : "--data_path=" + request.data};
    words.insert(words.end(), model.begin(), model.end());
    const Captured result = run_and_capture(words);
    return result.exit.status() == 0 ? Json::parse(result.output, nullptr, false) : Json();
  };
  // Flags may tell how a foreign adapter was trained, but not overrule what a run has recorded.
  const bool is_recorded = !stored_settings_of(request.source).given().empty();
  Arguments trained;
  for (const auto& [name, setting] : request.base) {
    const bool quantises = name.find("bit") != std::string::npos;
    if (quantises && (is_recorded || parse_boolean(setting.value) == false)) continue;
    trained.push_back(fmt::format("--{}={}", name, setting.value));
  }
  trained.insert(trained.end(), {"--", weights_of(request.source)});
  const Json before = measure(trained);
  const Json after = before.is_object() ? measure(written) : Json();
  if (!after.is_object()) {
    notice("the export is whole, but its loss could not be measured, for the cause above");
    return "";
  }
  const std::string sentence = fmt::format(
      "the loss on {} is {:.4f} as exported, and {:.4f} {}",
      count_text(after["examples"], "example"), after["loss"].get<double>(),
      before["loss"].get<double>(),
      request.base.contains("model_name_or_path") ? "with the adapter on that base" : "as trained");
  print_notice(sentence);
  return sentence;
}

// A folder beside the file for what is on its way there. It goes with this object, or after a kill
// with the next export to that file.
class ExportDraft {
 public:
  explicit ExportDraft(const fs::path& file)
      : path_(fs::absolute(file).replace_filename(
            fmt::format(".{}.draft", file.filename().string()))) {
    fs::create_directories(path_);
    lock_ = FileLock::try_acquire(path_ / "lock");
    if (!lock_) refuse("{}: another export is writing it; wait for that", file.string());
    fs::remove_all(path_ / "model");
  }
  ExportDraft(const ExportDraft&) = delete;
  ExportDraft& operator=(const ExportDraft&) = delete;
  ~ExportDraft() {
    lock_.reset();
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::optional<FileLock> lock_;
};

void export_gguf(const ExportRequest& request, const fs::path& file) {
  if (fs::is_directory(file)) refuse("{}: is a folder; name a file for the model", file.string());
  if (is_there(file) && !request.overwrites) {
    refuse("{} exists; name another file, or add --overwrite_output_dir to replace it",
           file.string());
  }
  const ExportDraft draft(file);
  fs::path model = weights_of(request.source);
  if (request.merges || !holds_whole_model(model)) {
    write_folder(request, model = draft.path() / "model");
  }
  const fs::path written = draft.path() / "model.gguf";
  run_helper("xlaunch-prepare", {"gguf", model, request.gguf_type, file.stem(), written});
  fs::rename(written, file);
  sync_folder(draft.path().parent_path());
  compare_losses(request, {"--gguf=" + file.string(), "--", model});
}

void export_folder(const ExportRequest& request, const std::string& folder) {
  write_folder(request, folder);
  if (!request.changes_weights()) return write_model_card(request.source, folder);
  const std::string losses = compare_losses(request, {"--", folder});
  const std::string change = request.merges ? "Its LoRA adapter is merged into the weights"
                                            : "Its weights are saved in " + request.dtype;
  write_model_card(request.source, folder,
                   fmt::format("{}{}{}.", change, losses.empty() ? "" : ": ", losses));
}

int run_export(const Invocation& call) try {
  if (call.arguments.size() != 2) {
    refuse("export takes a CHECKPOINT and a folder or GGUF file OUT; see `xlaunch export --help`");
  }
  const std::string& checkpoint = call.arguments[0];
  const std::string& folder = call.arguments[1];
  const bool is_gguf = to_lower(folder).ends_with(".gguf");
  const ExportRequest request = read_export(call, is_gguf);
  require_lasting(folder, "the folder");
  if (is_ahead_of_script(checkpoint)) {
    if (is_gguf ? !is_there(folder) : !holds_whole_model(folder)) {
      refuse(
          "{} went to a later command of this job before its restart, so the weights for {} are "
          "gone; give each command an --output_dir of its own",
          checkpoint, folder);
    }
    notice(
        "nothing is exported: {} went to a later command of this job before its restart, so {} "
        "stays as it is",
        checkpoint, folder);
    return 0;
  }
  is_gguf ? export_gguf(request, folder) : export_folder(request, folder);
  print_path(folder);
  return 0;
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command export_command() {
  return {
      .name = "export",
      .usage = "export [OPTIONS] CHECKPOINT OUT",
      .summary = "to a Hugging Face folder or GGUF",
      .description = R"(
Writes the Hugging Face folder OUT from a checkpoint of any layout, or a file for llama.cpp if OUT ends
in .gguf. After merging or rounding the weights, it says how the loss has changed.
CHECKPOINT may also be a run's folder, for its result: the final model, or else the newest
checkpoint, or the best under --load_best_model_at_end.)",
      .example = "xlaunch export runs/chat/checkpoint-500 chat-model",
      .options =
          {option("save_dtype", "auto|fp32|bf16|fp16", "auto is the dtype that the run would save"),
           option("gguf_type", "f16|bf16|q8_0", "The type of a GGUF file's matrices (default f16)"),
           option("data_path", "PATH",
                  "The rows to compare the losses on, instead of the run's own"),
           option("measure_loss", "true|false", "With false, no loss is measured"),
           option("overwrite_output_dir", "", "Replace a model in OUT"),
           option("merge", "",
                  "Add the adapter into its base's weights; CHECKPOINT may be a PEFT folder"),
           option("model_name_or_path", "ID|FOLDER",
                  "With --merge: the base, if not the adapter's own"),
           option("cache_dir", "FOLDER",
                  "With --merge: where Hub files are kept, instead of the standard cache"),
           option("load_in_4bit", "",
                  "With --merge: the adapter was trained on a 4-bit base, and does not say so; "
                  "=false merges into the unquantised weights"),
           option("load_in_8bit", "", "With --merge: the same for an 8-bit base"),
           option("bnb_4bit_quant_type", "nf4|fp4", "With --load_in_4bit: as in training"),
           option("bnb_4bit_use_double_quant", "", "With --load_in_4bit: as in training")},
      .operand = "FOLDER",
      .needs_runtime = true,
      .run = run_export};
}

}  // namespace xlaunch
