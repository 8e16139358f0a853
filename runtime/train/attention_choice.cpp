#include "runtime/train/attention_choice.h"

#include <chrono>
#include <set>

#include "env/base/error.h"
#include "runtime/comm/streams.h"
#include "runtime/job/plan/batches.h"
#include "runtime/job/settings/setting.h"
#include "runtime/kernels/cudnn_attention.h"
#include "runtime/kernels/table.h"
#include "runtime/stage/parameter.h"
#include "runtime/train/setup.h"

namespace xlaunch {

namespace {

// How many rows a micro-batch of a whole update holds, if nearly all rows have the greatest length.
std::set<int64_t> usual_row_counts(const Setup& setup) {
  constexpr double least_fill = 0.95;
  const auto [examples, tokens, longest] = setup.inputs.train_size;
  std::set<int64_t> counts;
  if (static_cast<double>(tokens) < least_fill * static_cast<double>(examples * longest)) {
    return counts;
  }
  const std::vector<int64_t> lengths(std::min(setup.plan.state.global_batch, examples), longest);
  for (const auto& micro_batch : deal_examples(lengths, setup.plan.chosen.layout.mesh.data_ranks(),
                                               setup.plan.chosen.micro_batch_tokens)) {
    for (const auto& rows : micro_batch) counts.insert(std::ssize(rows));
  }
  counts.erase(0);
  return counts;
}

}  // namespace

void choose_attention(const Setup& setup, c10::Device device, int rank) {
  if (!is_left_on("XLAUNCH_CUDNN_ATTENTION")) return;
  if (!setup.card || !setup.card->is_hopper_or_later) return;
  if (kernels::kernels_of(device).attention == nullptr) return;
  // A team's ranks attend with other numbers of heads, and a race of whole rows might not fit.
  if (setup.plan.chosen.layout.mesh.context > 1) return;
  const auto stopwatch = [&](const std::function<void()>& work) {
    current_stream(device).synchronize();
    const auto began = std::chrono::steady_clock::now();
    work();
    current_stream(device).synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  std::set<AttentionSize> sizes;
  for (const BlockShape& block : setup.model.config.blocks) {
    sizes.insert(block.attentions.begin(), block.attentions.end());
  }
  const int64_t split = setup.plan.chosen.layout.mesh.tensor;
  const auto like =
      at::TensorOptions(scalar_type(setup.plan.chosen.layout.policy.compute)).device(device);
  for (const AttentionSize& size : sizes) {
    for (const int64_t rows : usual_row_counts(setup)) {
      kernels::Attention shape{.heads = size.heads / split,
                               .kv_heads = size.kv_heads / split,
                               .head_dim = size.head_dim,
                               .dropout = size.dropout,
                               .interleaved = size.interleaved};
      for (int64_t row = 0; row <= rows; ++row) {
        shape.offsets.push_back(row * setup.examples.longest());
      }
      if (const auto fault = kernels::race_cudnn(shape, like, stopwatch)) {
        notice("cuDNN's attention failed its check on rank {} ({}), so flash attention is used",
               rank, *fault);
        return;
      }
    }
  }
}

}  // namespace xlaunch
