#include "runtime/job/plan/spread_experts.h"

#include <algorithm>

#include "env/base/error.h"
#include "runtime/job/model/expert_shapes.h"

namespace xlaunch {

namespace {

// The rows that reach the rank with the most experts, for `rows` on every rank. Routers are not
// even either, for which this allows a quarter more. That is no measurement.
int64_t busiest_share(int64_t rows, int64_t experts, const MeshShape& mesh) {
  const int64_t held = divide_up(experts, mesh.expert * mesh.tensor);
  return divide_up(rows * mesh.expert * held * 5, experts * 4);
}

}  // namespace

void check_split_sizes(const ModelConfig& model, const LayoutSpec& spec) {
  check_tensor_size(model, spec.tensor);
  if (spec.context > 1 && !std::ranges::all_of(model.blocks, &BlockShape::reads_bundles)) {
    refuse("cp_size {} splits rows, which the blocks of this {} model need whole; leave it out",
           spec.context, model.model_type);
  }
  if (spec.expert == 1) return;
  bool has_experts = false;
  for (const BlockShape& block : model.blocks) {
    if (!block.experts) continue;
    has_experts = true;
    const int64_t count = block.experts->count;
    if (spec.expert * spec.tensor <= count) continue;
    refuse("ep_size {}{} would leave a rank with none of a layer's {} experts; use at most {}",
           spec.expert, spec.tensor > 1 ? fmt::format(" x tp_size {}", spec.tensor) : "", count,
           count / spec.tensor);
  }
  if (!has_experts) {
    refuse("ep_size {} spreads experts, and this {} model has none; leave it out", spec.expert,
           model.model_type);
  }
}

SpreadActivations spread_activations(const BlockShape& block, const MeshShape& mesh) {
  if (!block.experts || mesh.expert == 1) return {};
  const ExpertsShape& experts = *block.experts;
  const auto arriving = [&](int64_t width) {
    return busiest_share(experts.choices * width, experts.count, mesh);
  };
  const int64_t gate_up = 2 * experts.width;
  const int64_t more_gate_up = arriving(gate_up) - experts.choices * gate_up / mesh.tensor;
  // Rows that have arrived can be made again only by sending them again. While they travel, they
  // exist as they came and sorted, beside those that were sent.
  return {.kept = more_gate_up,
          .cheap = arriving(block.hidden_size),
          .passing = more_gate_up + 2 * arriving(block.hidden_size)};
}

int64_t spread_traffic(const ModelConfig& model, const MeshShape& mesh) {
  int64_t elements = 0;
  for (const BlockShape& block : model.blocks) {
    if (block.experts) elements += block.experts->choices * block.hidden_size;
  }
  return elements * (mesh.expert - 1) / (mesh.expert * mesh.tensor);
}

}  // namespace xlaunch
