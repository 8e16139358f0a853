#include "runtime/objectives/distillation.h"

#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include "runtime/blocks/teaching.h"
#include "runtime/blocks/token_notes.h"
#include "runtime/objectives/next_token.h"

namespace xlaunch {

namespace {

// The teacher's whole walk lies within the student's last stage, and the student's head runs within
// the teacher's. Only then are both output tables present.
class TaughtPass final : public Pass {
 public:
  TaughtPass(const LanguageModel& student, const ServedModel& teacher, TokenBatch batch, float beta)
      : teacher_(teacher),
        teaching_(std::make_shared<Teaching>(Teaching{.beta = beta})),
        teachers_batch_(batch) {
    teachers_batch_.dropout_keys.clear();
    teachers_batch_.pool.reset();
    batch.teaching = teaching_;
    student_ = student.pass(std::move(batch));
  }

  at::Tensor forward(size_t stage, const at::Tensor& x) override {
    return student_->forward(stage, x);
  }

  at::Tensor recompute(size_t stage, const at::Tensor& x) override {
    return student_->recompute(stage, x);
  }

  at::Tensor score(const at::Tensor& x, const at::Tensor& weights) override {
    const auto compare = [&](const Logits& logits) {
      const c10::AutoGradMode as_for_the_student(weights.defined());
      teaching_->logits = &logits;
      return student_->score(x, weights);
    };
    const Tape walked =
        teacher_.loop.forward(teacher_.model.pass(teachers_batch_, compare), Need::scores).value();
    // A rank without rows has no logits, and walks only for the sake of the others.
    return teachers_batch_.ids.numel() == 0 ? student_->score(x, weights) : walked.scores();
  }

  void after_backward(size_t stage) override { student_->after_backward(stage); }

 private:
  ServedModel teacher_;
  std::shared_ptr<Teaching> teaching_;
  TokenBatch teachers_batch_;
  std::unique_ptr<Pass> student_;
};

}  // namespace

int64_t Distillation::terms(const TokenSource& examples, int64_t row) const {
  return NextToken().terms(examples, row);
}

at::Tensor Distillation::loss(const at::Tensor& divergences, const TokenBatch& /*batch*/) const {
  return divergences.sum();
}

at::Tensor Distillation::known_weights(const TokenBatch& batch) const {
  return NextToken().known_weights(batch).neg();
}

void Distillation::prepare(TokenBatch& batch) const {
  batch.temperature = static_cast<float>(spec_.sampling.temperature);
  batch.notes = std::make_shared<TokenNotes>();
}

std::unique_ptr<Pass> Distillation::pass(const LanguageModel& model,
                                         const TokenBatch& batch) const {
  return std::make_unique<TaughtPass>(model, teacher_, batch, static_cast<float>(spec_.beta));
}

at::Tensor Distillation::sums(const at::Tensor& divergences, const TokenBatch& batch) const {
  const at::Tensor entropy = batch.notes->entropies.sum(at::kDouble);
  return at::stack({entropy, entropy.new_full({}, divergences.numel())});
}

Figures Distillation::figures(const std::vector<double>& totals) const {
  return {{"entropy", totals[0] / totals[1]}};
}

}  // namespace xlaunch
