#include "runtime/python/native_calls.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "env/base/error.h"
#include "runtime/blocks/token_notes.h"
#include "runtime/kernels/transfer.h"
#include "runtime/train/courses/token_join.h"

namespace xlaunch {

namespace {

// Keeps what the head reads, from which the logits can be made if the script asks for them.
class KeepingPass final : public Pass {
 public:
  KeepingPass(const LanguageModel& model, TokenBatch batch, at::Tensor& states)
      : model_(model), pass_(model.pass(std::move(batch))), states_(&states) {}

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    return pass_->forward(stage, x);
  }

  at::Tensor recompute(size_t stage, const at::Tensor& x) override {
    return pass_->recompute(stage, x);
  }

  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    if (states_ != nullptr) *std::exchange(states_, nullptr) = model_.final_states(x);
    return pass_->score(x, weights);
  }

  void after_backward(size_t stage) override { pass_->after_backward(stage); }

 private:
  const LanguageModel& model_;
  std::unique_ptr<Pass> pass_;
  at::Tensor* states_;
};

at::Tensor on_host(const std::optional<at::Tensor>& tensor) {
  return tensor ? tensor->to(at::kCPU, at::kLong).contiguous() : at::zeros({0}, at::kLong);
}

std::span<const int64_t> numbers_in(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<int64_t>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace

NativeCalls::NativeCalls(const ScriptPlan& plan, StageLoop& loop, ModuleGradients& gradients)
    : plan_(plan),
      config_(plan.module.native.value()),
      loop_(loop),
      gradients_(gradients),
      model_(config_, loop.parameters()) {}

std::string NativeCalls::read(const at::Tensor& ids, const at::Tensor& targets,
                              const std::optional<at::Tensor>& mask,
                              const std::optional<at::Tensor>& positions, bool separates_packed) {
  const std::array lists{on_host(ids), on_host(targets), on_host(mask), on_host(positions)};
  shape_ = ids.sizes().vec();
  rows_.emplace(PaddedBatch{ids.size(1), numbers_in(lists[0]), numbers_in(lists[1]),
                            numbers_in(lists[2]), numbers_in(lists[3]), separates_packed},
                config_);
  return rows_->objection();
}

std::vector<at::Tensor> NativeCalls::forward(int64_t number, std::optional<int64_t> dropout_seed,
                                             bool takes_notes, bool recomputes) {
  const c10::Device device = loop_.link().device();
  const std::vector<ExampleView> examples = rows_->examples();
  PrefixRules rules = model_.prefix_rules();
  rules.allows_sharing &= plan_.job.batch.shares_prefixes && !dropout_seed;
  const PrefixTree tree(examples, rules);
  std::optional<RandomKey> dropout;
  if (dropout_seed) dropout = RandomKey(*dropout_seed);

  Call call{join_examples(examples, tree, std::ssize(tree.places), dropout, device),
            kernels::send(at::tensor(rows_->predictors(), at::kLong), device)};
  call.batch.kept_logits = plan_.kept_logits;
  if (takes_notes) call.batch.notes = std::make_shared<TokenNotes>();
  at::Tensor states;
  loop_.set_recompute(recomputes);
  call.tape = loop_.forward(std::make_unique<KeepingPass>(model_, call.batch, states), Need::both);

  std::vector<int64_t> state_rows(element_count(shape_), -1);
  for (size_t token = 0; token < tree.places.size(); ++token) {
    if (const int64_t place = rows_->places()[token]; place >= 0) {
      state_rows[place] = tree.places[token];
    }
  }
  const auto padded = [&](const at::Tensor& of_targets) {
    return of_targets.new_zeros({element_count(shape_)})
        .index_copy_(0, call.predictors, of_targets)
        .view(shape_);
  };
  std::vector<at::Tensor> results{padded(call.tape->scores()), states,
                                  at::tensor(state_rows, at::kLong).view(shape_)};
  if (takes_notes) {
    const auto& [entropies, mean_logits, hits] = *call.batch.notes;
    results.insert(results.end(), {padded(entropies), padded(mean_logits), padded(hits)});
  }
  calls_.emplace(number, std::move(call));
  return results;
}

void NativeCalls::weigh(int64_t number, const at::Tensor& derivative) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) {
    refuse("backward() got a loss from before the weights changed; call it before the step");
  }
  Call& call = found->second;
  call.weights = derivative.reshape({-1})
                     .index_select(0, call.predictors)
                     .to(at::kFloat)
                     .mul_(gradients_.share());
}

int64_t NativeCalls::weighed_calls() const {
  return std::ranges::count_if(calls_,
                               [](const auto& entry) { return entry.second.weights.defined(); });
}

void NativeCalls::backward(bool syncs) {
  int64_t left = weighed_calls();
  for (auto& [number, call] : calls_) {
    if (!call.weights.defined()) continue;
    const bool is_last = --left == 0 && syncs;
    if (!call.tape) call.tape = loop_.forward(model_.pass(call.batch), Need::gradients);
    gradients_.begin(is_last);
    loop_.backward(*std::exchange(call.tape, std::nullopt), std::exchange(call.weights, {}),
                   is_last);
    loop_.extend_update();
    gradients_.end_native();
  }
}

}  // namespace xlaunch
