#include "runtime/prepare/data/losses.h"

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/data/chat/columns.h"
#include "runtime/data/encoding/cached_examples.h"
#include "runtime/data/encoding/row_choice.h"

namespace xlaunch {

Cut cut_of(const Examples& examples, const Cut& left_out) {
  const ExampleCounts counts = examples.counts();
  return {counts.truncated + left_out.examples, counts.lost_tokens + left_out.tokens,
          counts.lost_targets + left_out.targets, counts.cut_answers + left_out.answers};
}

Cut leave_out_long_rows(fs::path& examples, RowForm form) {
  const Examples all(examples);
  if (!has_judgements(form) || all.counts().without_targets == 0) return {};
  examples = examples_with_targets(examples);
  const Cut both = cut_of(all);
  const Cut kept = cut_of(Examples(examples));
  return {both.examples - kept.examples, both.tokens - kept.tokens, both.targets - kept.targets,
          both.answers - kept.answers};
}

void drop_long_rows(fs::path& examples, std::string_view name, const JobSpec& job) {
  const Examples all(examples);
  if (job.data.excess_length != ExcessLength::drop || all.counts().truncated == 0) return;
  examples = uncut_examples(examples);
  const Examples kept(examples);
  if (kept.size() == 0) {
    refuse("{}: every row is longer than {}; raise it", name, job.settings.describe("max_length"));
  }
  notice("{}: {} of {} left out, being longer than max_length={}", name,
         count_rows(all) - count_rows(kept), count_text(count_rows(all), "row"),
         job.data.max_length);
}

void require_targets(const Examples& examples, std::string_view name, const JobSpec& job) {
  if (examples.counts().target_tokens > 0 || examples.counts().prompts > 0) return;
  refuse("{}: no row has anything to learn within {}; {}", name,
         job.settings.describe("max_length"),
         examples.counts().truncated > 0
             ? "raise it"
             : "none is cut, so check that the rows have labels, completions or assistant's turns; "
               "prompts alone are for --objective grpo or distill");
}

void account_for_losses(const Examples& examples, std::string_view name, const JobSpec& job) {
  require_targets(examples, name, job);
  const ExampleCounts counts = examples.counts();
  const int64_t targets = counts.target_tokens + counts.lost_targets;
  if (!job.settings.has("max_length") && counts.lost_targets * 10 > targets) {
    refuse(
        "{}: {} would cut off {:.0f}% of the tokens to be learnt ({}); use --max_length none to "
        "keep them all, or give a number to accept the cut",
        name, job.settings.describe("max_length"),
        100.0 * static_cast<double>(counts.lost_targets) / static_cast<double>(targets),
        describe(cut_of(examples)));
  }
  if (counts.skipped > 0) notice("{}: bad rows skipped: {}", name, counts.skipped);
  if (has_judgements(job.data.form) && counts.truncated > 0) {
    notice("{}: of {} examples, {} truncated to max_length={} and {} left out because {}", name,
           examples.size(), counts.truncated - counts.without_targets, job.data.max_length,
           counts.without_targets,
           job.data.form == RowForm::ranked ? "they are longer" : "their prompts fill it");
  } else if (counts.truncated + counts.without_targets > 0) {
    notice("{}: of {} examples, {} truncated to max_length={} and {} with nothing to learn", name,
           examples.size(), counts.truncated, job.data.max_length, counts.without_targets);
  }
}

}  // namespace xlaunch
