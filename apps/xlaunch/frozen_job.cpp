#include "apps/xlaunch/frozen_job.h"

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/process/spawn.h"
#include "launcher/cluster/scheduler.h"
#include "launcher/cluster/slurm.h"
#include "launcher/host/launch.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/result.h"
#include "runtime/job/adapter/adapter_files.h"

namespace xlaunch {
namespace {

std::string weights_named_by(const std::string& model) {
  if (std::error_code absent; !fs::is_directory(model, absent) || !is_run_folder(model)) {
    return model;
  }
  settle_if_idle(model);
  const Result result = guess_result(model);
  if (result.is_final_model) return model;
  notice("the result of {} is step {}, {}", model, result.step.value(), result.reason);
  return result.checkpoint.value();
}

// Workers that started again would print their results again.
void rule_out_restarts(LaunchOptions& options, std::string_view command) {
  if (options.max_restarts.value_or(0) > 0) {
    refuse("--max_restarts={} would make {} repeat its output; use 0", *options.max_restarts,
           command);
  }
  if (options.rendezvous.min_nodes != options.rendezvous.max_nodes) {
    refuse("--nnodes={}:{} would make {} repeat its output as nodes change; give one number",
           options.rendezvous.min_nodes, options.rendezvous.max_nodes, command);
  }
  options.max_restarts = 0;
}

}  // namespace

std::vector<SettingRow> options_of_frozen_model() {
  return {
      option("chat_template", "FILE|TEXT|NAME", "A Jinja template to use instead of the model's"),
      option("chat_template_kwargs", "JSON",
             R"(Variables for the chat template, such as {"enable_thinking": false})"),
      option("model_name_or_path", "ID|FOLDER", "For an adapter: the base, if not its own"),
      option("model_revision", "NAME", "The Hub model's branch, tag or commit"),
      option("cache_dir", "FOLDER", "Where Hub files are kept, instead of the standard cache"),
      option("local_files_only", "", "Never contact the Hub, as with HF_HUB_OFFLINE=1"),
      option("strategy", "auto|ddp|zero3", "zero3 shards the weights; auto does if it must"),
      option("tp_size", "N", "Ranks that split each layer"),
      option("ep_size", "N", "Data ranks that each layer's experts are spread over"),
      option("skip_memory_check", "", "Start even if the model does not seem to fit")};
}

std::string model_among(Arguments words, std::string_view command,
                        const std::vector<SettingRow>& options) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      words.erase(word);
      break;
    }
    if (!word->starts_with('-')) continue;
    std::vector<std::string> flags;
    flags.reserve(options.size());
    for (const SettingRow& row : options) {
      flags.push_back(fmt::format("--{}", row.name()));
    }
    const auto near = closest_word(*word, flags);
    refuse("{} does not take {:?}; {}", command, *word,
           near ? fmt::format("did you mean {}?", *near)
                : fmt::format("see `xlaunch {} --help`", command));
  }
  if (words.empty() || words.front().empty()) {
    refuse("{} needs a MODEL; name a Hub model, a result, an adapter or a checkpoint", command);
  }
  if (words.size() > 1) {
    refuse("{} takes one MODEL, and {:?} is a second; {}", command, words[1],
           command == "generate" ? "give text in quotes after --prompt"
                                 : "give data with --data_path");
  }
  return words.front();
}

void name_frozen_model(const std::string& named, JobSettings& settings) {
  const std::string model = weights_named_by(named);
  if (!settings.has("model_name_or_path")) {
    settings.set("model_name_or_path", {model, "MODEL"});
  } else if (is_there(fs::path(model) / adapter_config_file)) {
    settings.set("adapter_name_or_path", {model, "MODEL"});
  } else {
    refuse("{} names an adapter's base, and {} is no adapter; leave it out",
           settings.describe("model_name_or_path"), model);
  }
  adopt_adapter_config(settings);
  if (settings.has("lora_task_type")) {
    refuse("{}: is a reward model's adapter, which writes no text; name a language model", model);
  }
}

JobSpec settle_frozen_job(JobRequest& request, std::string_view command) {
  LaunchOptions& options = request.launch;
  rule_out_restarts(options, command);
  JobSpec job = make_job_spec(request.settings, DataNeed::optional);
  request.choose_device(job);
  compare_with_allocation(options);
  if (options.rendezvous.max_nodes == 1) check_mesh(job, options.local_workers);
  return job;
}

int launch_frozen_job(const JobRequest& request, const Arguments& arguments, const Inputs& inputs,
                      const Settings& more) {
  Program program{.argv = {sibling_executable("xlaunch-worker")},
                  .environment = {{settings_variable, request.settings.serialize()},
                                  {inputs_variable, inputs.serialize()}},
                  .fingerprint = {{"purpose", arguments.front()},
                                  {"data", inputs.train_fingerprint + inputs.eval_fingerprint}},
                  .native = true,
                  .on_gpus = request.on_gpus};
  program.argv.insert(program.argv.end(), arguments.begin(), arguments.end());
  for (const Settings* all : {&request.settings.given(), &more}) {
    for (const auto& [name, given] : *all) program.fingerprint[name] = given.value;
  }
  return launch(request.launch, program);
}

int evaluate_request(JobRequest& request, bool prints_json, const std::string& gguf) {
  settle_frozen_job(request, "eval");
  const Inputs inputs = Inputs::parse(run_prepare("eval", request.settings));
  return launch_frozen_job(request, {"eval", prints_json ? "json" : "text", gguf}, inputs);
}

}  // namespace xlaunch
