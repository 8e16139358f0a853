#include "apps/xlaunch/commands.h"

namespace xlaunch {
namespace {

int run_preview(const Settings& flags, const Arguments& arguments) {
  Arguments rest = arguments;
  const bool as_json = std::erase(rest, "--json") > 0;
  return run_prepare_step(as_json ? "preview-json" : "preview", flags, rest);
}

}  // namespace

Command preview_command() {
  return {
      .name = "preview",
      .usage = "preview [--json] [recipe.yaml] [TRAIN]",
      .summary = "examples as the model will see them",
      .description = R"(
Shows the first examples as the model will see them, with what it learns marked, then their lengths
and how many are truncated or have nothing to learn. Needs no weights.)",
      .example =
          "xlaunch preview --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --data_path "
          "chats.jsonl",
      .options = {{"json", "",
                   "Print every training example instead, as a line with input_ids and labels"}},
      .operand = "FILE",
      .takes = Command::Takes::train_settings,
      .needs_runtime = true,
      .run = run_preview};
}

}  // namespace xlaunch
