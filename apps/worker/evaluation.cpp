#include "apps/worker/evaluation.h"

#include <ATen/ops/stack.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "apps/worker/loaded_model.h"
#include "env/base/error.h"
#include "env/base/progress.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "runtime/blocks/token_notes.h"
#include "runtime/objectives/next_token.h"
#include "runtime/train/courses/token_work.h"

namespace xlaunch {
namespace {

// Its sums are the targets' cross-entropy, and how many of them the model finds likeliest.
class TokenMarks final : public NextToken {
 public:
  void prepare(TokenBatch& batch) const override { batch.notes = std::make_shared<TokenNotes>(); }
  int64_t sum_count() const override { return 2; }
  at::Tensor sums(const at::Tensor& log_probs, const TokenBatch& batch) const override {
    return at::stack({log_probs.sum(at::kDouble).neg(), batch.notes->hits.sum(at::kDouble)});
  }
};

struct Marks {
  void operator+=(const Marks& more) {
    entropy += more.entropy;
    hits += more.hits;
    targets += more.targets;
    examples += more.examples;
  }

  double loss() const { return entropy / static_cast<double>(targets); }
  double accuracy() const { return hits / static_cast<double>(targets); }
  Json to_json() const {
    return {{"loss", loss()},
            {"perplexity", std::exp(loss())},
            {"token_accuracy", accuracy()},
            {"tokens", targets},
            {"examples", examples}};
  }

  double entropy = 0;
  double hits = 0;
  int64_t targets = 0;
  int64_t examples = 0;
};

// Collective.
Marks mark_rows(const ServedModel& served, const TokenDealer& dealer, const Examples& examples,
                const std::vector<int64_t>& rows, int64_t token_cap) {
  const Work work = dealer.deal(examples, rows, token_cap, std::nullopt);
  for (int64_t i = 0; i < work.micro_batches; ++i) {
    Lesson lesson = work.lesson(i);
    const at::Tensor scores =
        served.loop.forward(std::move(lesson.pass), Need::scores).value().scores();
    if (scores.numel() > 0 && served.mesh.speaks_for_team()) work.sums.add_(lesson.sums(scores));
  }
  const at::Tensor own = work.sums.cpu();
  const std::vector<double> sums = served.agent.control().reduce_numbers(
      {own[0].item<double>(), own[1].item<double>()}, Reduction::sum);
  return {sums[0], sums[1], work.loss_terms, std::ssize(rows)};
}

std::string marks_as_text(const Marks& all, const std::vector<Marks>& marks, const Inputs& inputs) {
  std::string text = fmt::format(
      "loss            {:.4f}\nperplexity      {:.4f}\ntoken accuracy  {:.2f}%\n"
      "scored          {} of {}\n",
      all.loss(), std::exp(all.loss()), 100 * all.accuracy(), count_text(all.targets, "token"),
      count_text(all.examples, "example"));
  for (size_t i = 0; i < inputs.eval_parts.size(); ++i) {
    text += fmt::format("  {}: loss {:.4f}, token accuracy {:.2f}%\n", inputs.eval_parts[i].label,
                        marks[i].loss(), 100 * marks[i].accuracy());
  }
  return text;
}

void print_marks(const std::vector<Marks>& marks, const Inputs& inputs, bool prints_json) {
  Marks all;
  for (const Marks& part : marks) all += part;
  if (!std::isfinite(all.loss())) {
    refuse("the loss is not finite; use --mixed_precision no, or undamaged weights");
  }
  if (!prints_json) return print_result(marks_as_text(all, marks, inputs));
  Json json = all.to_json();
  for (size_t i = 0; i < inputs.eval_parts.size(); ++i) {
    json["sources"][inputs.eval_parts[i].label] = marks[i].to_json();
  }
  print_verbatim(json.dump() + "\n");
}

}  // namespace

int evaluate_model(Agent& agent, const JobSpec& job, const Inputs& inputs, bool prints_json,
                   const std::filesystem::path& gguf) {
  const LoadedModel loaded(agent, job, inputs, gguf);
  const ServedModel served = loaded.model.served();
  const TokenMarks objective;
  const TokenDealer dealer(served.model, objective, served.mesh, agent.device(),
                           job.batch.shares_prefixes);

  const Examples examples(inputs.eval_examples);
  std::vector<HeldOutPart> parts = inputs.eval_parts;
  if (parts.empty()) parts.push_back({.examples = examples.size()});
  std::optional<ProgressBar> bar;
  if (agent.rank() == 0) bar.emplace("eval", examples.size());
  // So many rows are dealt at a time, which bounds the memory that the deal takes.
  const int64_t round = 256 * served.mesh.shape().teams();
  std::vector<Marks> marks;
  int64_t first = 0;
  for (const HeldOutPart& part : parts) {
    Marks& own = marks.emplace_back();
    while (own.examples < part.examples) {
      std::vector<int64_t> rows(std::min(round, part.examples - own.examples));
      std::iota(rows.begin(), rows.end(), first);
      own += mark_rows(served, dealer, examples, rows, loaded.plan.batch_tokens);
      first += std::ssize(rows);
      if (bar) bar->update(static_cast<double>(first), "");
    }
  }
  bar.reset();
  served.agent.control().from_first([&] {
    print_marks(marks, inputs, prints_json);
    return "";
  });
  return 0;
}

}  // namespace xlaunch
