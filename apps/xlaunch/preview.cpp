#include "apps/xlaunch/commands.h"

namespace xlaunch {
namespace {

constexpr std::string_view usage = R"(Usage: xlaunch preview [--json] [recipe.yaml] [TRAIN]

Shows the first examples as the model will see them, with what it learns marked, then their lengths
and how many are truncated or have nothing to learn. Needs no weights.

  --json
      Print every training example instead, as a line with input_ids and labels
)";

}  // namespace

int run_preview(const Settings& flags, const Arguments& arguments) {
  Arguments rest = arguments;
  const bool as_json = std::erase(rest, "--json") > 0;
  return run_prepare_step(as_json ? "preview-json" : "preview", usage, flags, rest);
}

}  // namespace xlaunch
