#include "runtime/data/examples/cutting.h"

#include <algorithm>

namespace xlaunch {
namespace {

// An answer is a run of learnt tokens.
void cut(Example& example, size_t max_length, Origin& losses) {
  const std::vector<int32_t>& labels = example.labels;
  for (size_t i = max_length; i < labels.size(); ++i) {
    losses.lost_tokens += 1;
    losses.lost_targets += is_target(labels[i]);
    losses.cut_answers += is_target(labels[i]) && (i == max_length || !is_target(labels[i - 1]));
  }
  example.ids.resize(std::min(max_length, example.ids.size()));
  example.labels.resize(example.ids.size());
}

}  // namespace

std::vector<Example> split_document(Example whole, int64_t max_length) {
  std::vector<Example> parts;
  const int64_t size = std::ssize(whole.ids);
  if (size <= max_length) {
    parts.push_back(std::move(whole));
    return parts;
  }
  for (int64_t begin = 0, end = 0; begin < size; begin = end) {
    end = std::min(begin + max_length, size);
    // The end token alone would have nothing to be predicted from.
    if (end == size - 1 && max_length > 2) --end;
    parts.push_back({{whole.ids.begin() + begin, whole.ids.begin() + end},
                     {whole.labels.begin() + begin, whole.labels.begin() + end},
                     {.continues_row = begin > 0}});
  }
  return parts;
}

std::vector<Example> cut_examples(std::vector<Example> examples, int64_t max_length) {
  std::vector<Example> kept;
  for (Example& example : examples) {
    const auto end = example.labels.begin() + std::min(max_length, std::ssize(example.labels));
    const bool is_kept = kept.empty() || std::any_of(example.labels.begin(), end, is_target);
    cut(example, max_length, is_kept ? example.origin : kept.back().origin);
    example.origin.continues_row = !kept.empty();
    if (is_kept) kept.push_back(std::move(example));
  }
  return kept;
}

}  // namespace xlaunch
