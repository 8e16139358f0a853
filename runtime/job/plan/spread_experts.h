#pragma once

// What --ep_size asks of a model, and what it costs.

#include <cstdint>

#include "runtime/job/model/model_config.h"
#include "runtime/job/plan/layout.h"

namespace xlaunch {

// Refuses a tp_size, an ep_size or a cp_size by which the model cannot be divided.
void check_split_sizes(const ModelConfig& model, const LayoutSpec& spec);

// What a block's activations grow by on the busiest rank when its experts are spread, in elements
// for each of that rank's own tokens. The three are as in BlockShape.
struct SpreadActivations {
  int64_t kept = 0;
  int64_t cheap = 0;
  int64_t passing = 0;
};

SpreadActivations spread_activations(const BlockShape& block, const MeshShape& mesh);

// The elements that a rank sends along the expert axis for each token, when all blocks' rows
// travel once.
int64_t spread_traffic(const ModelConfig& model, const MeshShape& mesh);

}  // namespace xlaunch
