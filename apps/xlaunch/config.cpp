#include <algorithm>

#include "apps/xlaunch/commands.h"
#include "env/base/error.h"
#include "env/base/visible.h"
#include "launcher/plan/wizard.h"
#include "runtime/job/import/accelerate_file.h"
#include "runtime/job/settings/given_settings.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {
namespace {

// Prints the recipe, unless a file is named for it.
int rewrite_recipe(const Setting& from, const Invocation& call) {
  if (!call.flags.empty()) {
    call.flags.begin()->second.reject("has no use beside --from; leave it out");
  }
  Arguments arguments{from.value};
  std::ranges::copy(call.arguments, std::back_inserter(arguments));
  Objections objections;
  std::vector<std::string> nulls;
  const JobSettings settings = read_job_settings(arguments, objections, nulls);
  objections.refuse_if_any();
  make_job_spec(settings, DataNeed::optional);
  const std::string text = write_recipe(settings);
  if (const Setting* output = find_setting(call.options, "save_as")) {
    save_keeping_copy(output->value, text);
    print_path(output->value);
  } else {
    print_verbatim(text);
  }
  return 0;
}

int run_config(const Invocation& call) {
  if (const Setting* from = find_setting(call.options, "from")) return rewrite_recipe(*from, call);
  if (const Setting* output = find_setting(call.options, "save_as")) {
    output->reject("goes with --from; name the file for the answers with --config_file");
  }
  const Arguments& rest = call.arguments;
  const bool asks = rest.empty();
  if (!asks && rest != Arguments{"default"}) {
    refuse("config does not take {:?}; see `xlaunch config --help`", rest.back());
  }

  std::filesystem::path path = default_accelerate_file();
  LaunchChoices choices = LaunchChoices::detect();
  for (const auto& [name, setting] : call.flags) {
    if (name == "config_file") {
      path = setting.value;
    } else if (name == "mixed_precision") {
      choices.mixed_precision = setting.to_choice({"no", "bf16", "fp16"});
    } else {
      setting.reject("has no use in config; leave it out");
    }
  }
  if (std::error_code ignored; path.empty() || std::filesystem::is_directory(path, ignored)) {
    refuse("{:?} is no file's name; give one with --config_file", path.string());
  }

  const std::string text = (asks ? ask_for_choices(choices) : choices).to_yaml();
  fmt::print(stderr, "{0}{1}{0}", asks ? "\n" : "", text);
  if (asks && !ask_yes_or_no(fmt::format("Save this as {}?", path.string()), true)) {
    notice("nothing was saved");
    return 0;
  }
  save_keeping_copy(path, text);
  print_path(path.string());
  return 0;
}

}  // namespace

Command config_command() {
  return {
      .name = "config",
      .usage = "config [default] [OPTIONS]\nconfig --from FILE [TRAIN]",
      .summary = "ask how to launch, and save the answers",
      .description = R"(
Asks how jobs should be launched, and saves the answers where xlaunch and accelerate both look.
`default` asks nothing, and saves what suits this machine. A replaced file is kept as a copy.
With --from, it prints a recipe for axolotl, LLaMA-Factory or TRL as a recipe for xlaunch.)",
      .example = "xlaunch config default --config_file launch.yaml",
      .options = {option("config_file", "FILE",
                         "Save there, instead of in accelerate's default file"),
                  option("mixed_precision", "no|bf16|fp16", "The precision to save, or to suggest"),
                  option("from", "FILE", "Another tool's recipe, to print as one of ours"),
                  option("save_as", "FILE", "With --from: write it there instead")},
      .operand = "default",
      .takes = Command::Takes::launch_flags,
      .run = run_config};
}

}  // namespace xlaunch
