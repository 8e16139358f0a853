#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/file.h"
#include "env/process/spawn.h"
#include "launcher/cluster/ray_folder.h"
#include "launcher/plan/job_request.h"
#include "runtime/folder/commands.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/result.h"
#include "runtime/job/adapter/adapter_files.h"

namespace xlaunch {
namespace {

// Hands the adapter's settings on to the worker, and returns its base's folder, fetched if need be.
std::string prepare_merge(const fs::path& source, JobSettings settings) {
  fs::path adapter = source;
  if (is_run_folder(source)) {
    settle_if_idle(source);
    const Result result = guess_result(source);
    if (!result.is_final_model) adapter = *result.checkpoint;
  }
  if (!fs::exists(adapter / adapter_config_file)) {
    refuse("{}: has no {}, so there is nothing to merge; name an adapter, or leave --merge out",
           adapter.string(), adapter_config_file);
  }
  settings.set("adapter_name_or_path", {adapter, "xlaunch export"});
  adopt_adapter_config(settings);
  ::setenv(settings_variable, settings.serialize().c_str(), 1);
  return run_prepare("weights", settings);
}

int run_export(const Settings& flags, const Arguments& arguments) try {
  if (!flags.empty()) {
    flags.begin()->second.reject("has no use in export, which is one process; leave it out");
  }
  std::string checkpoint;
  std::string folder;
  std::string dtype = "auto";
  bool overwrite = false;
  bool merge = false;
  JobSettings base;
  CLI::App command;
  command.add_option("CHECKPOINT", checkpoint)->required();
  command.add_option("OUT", folder)->required();
  command.add_option("--save_dtype,--save-dtype", dtype)
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "fp16"}));
  command.add_flag("--overwrite_output_dir,--overwrite-output-dir", overwrite);
  CLI::Option* merging = command.add_flag("--merge", merge);
  const auto add_setting = [&](const std::string& name, const char* dashed) {
    const auto store = [&base, name](const std::string& text) {
      base.set(name, {text, "--" + name});
    };
    command.add_option_function<std::string>(fmt::format("--{},--{}", name, dashed), store)
        ->needs(merging);
  };
  add_setting("model_name_or_path", "model-name-or-path");
  add_setting("cache_dir", "cache-dir");
  for (const std::string name : {"load_in_4bit", "load_in_8bit", "bnb_4bit_use_double_quant"}) {
    const auto store = [&base, name](int64_t count) {
      base.set(name, {count > 0 ? "true" : "false", "--" + name});
    };
    command.add_flag_function("--" + name, store)->needs(merging);
  }
  add_setting("bnb_4bit_quant_type", "bnb-4bit-quant-type");
  try {
    command.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    refuse("export: {}; see `xlaunch export --help`", error.what());
  }
  require_lasting(folder, "the folder");
  if (is_ahead_of_script(checkpoint)) {
    if (!holds_whole_model(folder)) {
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
  const std::string worker = sibling_executable("xlaunch-worker");
  const std::string base_folder = merge ? prepare_merge(checkpoint, base) : "";
  ::execl(worker.c_str(), worker.c_str(), "export", checkpoint.c_str(), folder.c_str(),
          dtype.c_str(), overwrite ? "overwrite" : "keep", merge ? base_folder.c_str() : nullptr,
          nullptr);
  fail_with_errno(fmt::format("cannot run {}", worker));
} catch (const PrepareFailed& failure) {
  return failure.status;
}

}  // namespace

Command export_command() {
  return {
      .name = "export",
      .usage = "export [OPTIONS] CHECKPOINT OUT",
      .summary = "checkpoint to a Hugging Face folder",
      .description = R"(
Writes the Hugging Face folder OUT from a checkpoint of any layout.
CHECKPOINT may also be a run's folder, for its result: the final model, or else the newest
checkpoint, or the best under --load_best_model_at_end.)",
      .example = "xlaunch export runs/chat/checkpoint-500 chat-model",
      .options = {{"save_dtype", "auto|fp32|bf16|fp16",
                   "auto is the dtype that the run would save"},
                  {"overwrite_output_dir", "", "Replace a model in OUT"},
                  {"merge", "",
                   "Add the adapter into its base's weights; CHECKPOINT may be a PEFT folder"},
                  {"model_name_or_path", "ID|FOLDER",
                   "With --merge: the base, if not the adapter's own"},
                  {"cache_dir", "FOLDER",
                   "With --merge: where Hub files are kept, instead of the standard cache"},
                  {"load_in_4bit", "",
                   "With --merge: the adapter was trained on a 4-bit base, and does not say so; "
                   "=false merges into the unquantised weights"},
                  {"load_in_8bit", "", "With --merge: the same for an 8-bit base"},
                  {"bnb_4bit_quant_type", "nf4|fp4", "With --load_in_4bit: as in training"},
                  {"bnb_4bit_use_double_quant", "", "With --load_in_4bit: as in training"}},
      .operand = "FOLDER",
      .needs_runtime = true,
      .run = run_export};
}

}  // namespace xlaunch
