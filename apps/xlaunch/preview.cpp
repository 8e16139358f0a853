#include "apps/xlaunch/commands.h"

namespace xlaunch {
namespace {

int run_preview(const Invocation& call) {
  return run_prepare_step(is_switched_on(call.options, "json") ? "preview-json" : "preview", call);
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
      .options = {option(
          "json", "", "Print every training example instead, as a line with input_ids and labels")},
      .operand = "FILE",
      .takes = Command::Takes::train_settings,
      .needs_runtime = true,
      .run = run_preview};
}

}  // namespace xlaunch
