#include "runtime/python/graph_marks.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <unordered_map>
#include <unordered_set>

namespace xlaunch {

namespace {

using torch::autograd::Node;
using torch::autograd::variable_list;

// Enough for a graph that has waited through a thousand passes of a deep model.
constexpr size_t most_marks = size_t{1} << 18;

class Reach final : public torch::autograd::FunctionPreHook {
 public:
  Reach(std::shared_ptr<const std::function<void(int64_t)>> reach, int64_t block)
      : reach_(std::move(reach)), block_(block) {}

  variable_list operator()(const variable_list& gradients) override {
    (*reach_)(block_);
    return gradients;
  }

 private:
  std::shared_ptr<const std::function<void(int64_t)>> reach_;
  int64_t block_;
};

}  // namespace

void GraphMarks::mark(const Maker& maker) {
  const uint64_t next = at::sequence_number::peek();
  if (!marks_.empty() && marks_.back().first_node == next) marks_.pop_back();
  marks_.push_back({next, maker});
  if (marks_.size() > most_marks) marks_.pop_front();
}

void GraphMarks::mark_since_last(const Maker& maker) {
  marks_.back().maker = maker;
}

GraphMarks::Sighting GraphMarks::follow(const std::vector<at::Tensor>& roots,
                                        const std::vector<at::Tensor>& parameters,
                                        const std::function<void(int64_t)>& reach) const {
  std::unordered_map<const Node*, int64_t> parameter_of;
  for (int64_t index = 0; index < std::ssize(parameters); ++index) {
    if (!parameters[index].defined()) continue;
    const auto sink = torch::autograd::impl::try_get_grad_accumulator(parameters[index]);
    if (sink) parameter_of[sink.get()] = index;
  }
  std::unordered_set<Node*> seen;
  std::vector<Node*> waiting;
  const auto add = [&](Node* node) {
    if (node != nullptr && seen.insert(node).second) waiting.push_back(node);
  };
  for (const at::Tensor& root : roots) add(root.grad_fn().get());

  const auto shared = std::make_shared<const std::function<void(int64_t)>>(reach);
  Sighting sighting;
  while (!waiting.empty()) {
    Node* node = waiting.back();
    waiting.pop_back();
    for (const auto& edge : node->next_edges()) add(edge.function.get());
    if (const auto found = parameter_of.find(node); found != parameter_of.end()) {
      sighting.parameters.insert(found->second);
    }
    // The nodes that add to a leaf's gradient all have the greatest number.
    if (node->sequence_nr() == std::numeric_limits<uint64_t>::max()) continue;
    const auto after = std::ranges::upper_bound(marks_, node->sequence_nr(), {}, &Mark::first_node);
    if (after == marks_.begin() || after[-1].maker.pass == 0) continue;
    const Maker& maker = after[-1].maker;
    sighting.passes.insert(maker.pass);
    if (maker.block) node->add_pre_hook(std::make_unique<Reach>(shared, *maker.block));
  }
  return sighting;
}

}  // namespace xlaunch
