#include "runtime/train/courses/course.h"

#include <numeric>

#include "runtime/train/courses/token_work.h"

namespace xlaunch {

std::optional<Taught> Course::learn_rows(const Objective& objective, const TokenSource& source,
                                         const std::vector<int64_t>& rows,
                                         const Assignment& assignment) const {
  const TokenDealer dealer = room_.dealer(room_.model, objective);
  const Work work = dealer.deal(source, rows, room_.setup.plan.chosen.micro_batch_tokens,
                                assignment.dropout, assignment.pool);
  const auto update = learn(room_.learner, work, assignment.learning_rate);
  if (!update) return std::nullopt;
  Taught taught{.update = *update,
                .own_tokens = work.own_tokens,
                .figures = objective.figures(total_sums(room_.learner, work))};
  for (const int64_t row : rows) taught.tokens += std::ssize(source.input_ids(row));
  return taught;
}

std::optional<Exam> Course::examine_rows(const Objective& objective, const TokenSource& source,
                                         const std::vector<int64_t>& rows) const {
  const Plan& plan = room_.setup.plan;
  const bool is_held_out = room_.setup.held_out && &source == &*room_.setup.held_out;
  const TokenDealer dealer = room_.dealer(room_.model, objective);
  const Work work = dealer.deal(
      source, rows, is_held_out ? plan.eval_batch_tokens : plan.chosen.micro_batch_tokens,
      std::nullopt);
  const auto loss = evaluate(room_.learner, work);
  if (!loss) return std::nullopt;
  return Exam{*loss, objective.figures(total_sums(room_.learner, work))};
}

std::vector<std::pair<std::string, std::vector<int64_t>>> Course::held_out_parts() const {
  std::vector<std::pair<std::string, std::vector<int64_t>>> parts;
  int64_t first = 0;
  for (const HeldOutPart& part : room_.setup.inputs.eval_parts) {
    auto& rows = parts.emplace_back(part.figure(), std::vector<int64_t>(part.examples)).second;
    std::iota(rows.begin(), rows.end(), std::exchange(first, first + part.examples));
  }
  return parts;
}

std::optional<Exam> Course::examine_held_out() {
  const Examples& examples = room_.setup.held_out.value();
  std::vector<int64_t> all(examples.size());
  std::iota(all.begin(), all.end(), 0);
  std::optional<Exam> whole = examine(examples, all);
  if (!whole) return std::nullopt;
  for (const auto& [figure, rows] : held_out_parts()) {
    const std::optional<Exam> part = examine(examples, rows);
    if (!part) return std::nullopt;
    whole->figures[figure] = part->loss;
  }
  return whole;
}

}  // namespace xlaunch
