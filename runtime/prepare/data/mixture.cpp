#include "runtime/prepare/data/mixture.h"

#include <algorithm>
#include <cctype>

#include "env/base/words.h"
#include "runtime/data/encoding/cached_examples.h"
#include "runtime/data/encoding/held_out.h"
#include "runtime/data/encoding/row_choice.h"
#include "runtime/data/examples/prefix_tree.h"
#include "runtime/prepare/data/losses.h"
#include "runtime/prepare/data/stream.h"

namespace xlaunch {
namespace {

// A source's examples.
struct Tokenized {
  const Data* data = nullptr;
  fs::path examples;
  // The rows that are in none of them, since they are too long.
  Cut left_out;
};

Tokenized tokenize_source(const Data& data, std::optional<int64_t> most_rows,
                          const EncodingBasis& basis, const JobSpec& job) {
  RowEncoding encoding(basis, data.source.applied_to(job.data));
  RowChoice choice = data.source.rows;
  if (!choice.most) choice.most = most_rows;
  Tokenized part{&data, cached_examples(data.files, encoding, choice)};
  drop_long_rows(part.examples, data.name, job);
  const Examples examples(part.examples);
  account_for_losses(examples, data.name, job);
  const ExampleCounts counts = examples.counts();
  const bool learns_all = counts.target_tokens == examples.total_tokens() - examples.size();
  if (job.data.assistant_only_loss == false && !job.data.completion_only_loss && !learns_all) {
    notice(
        "{}: in rows with a completion, {} leaves the prompts unlearnt; "
        "add --completion_only_loss false to learn them",
        data.name, job.settings.describe("assistant_only_loss"));
  }
  part.left_out = leave_out_long_rows(part.examples, job.data.form);
  return part;
}

DataSize size_of_pairs(const Examples& examples) {
  DataSize size{.examples = examples.size()};
  for (int64_t row = 0; row < examples.size(); ++row) {
    const int64_t tokens =
        PrefixTree(examples_in(examples, {&row, 1}), {.allows_sharing = true}).size();
    size.tokens += tokens;
    size.longest = std::max(size.longest, tokens);
  }
  return size;
}

// Each source gives the same share, before any of its rows are repeated.
std::vector<Tokenized> split_off_held_out(std::vector<Tokenized>& parts, const JobSpec& job) {
  const std::string setting = job.settings.describe(
      job.settings.has("test_split_size") ? "test_split_size" : "eval_fraction");
  double share = job.data.eval_fraction;
  if (share >= 1) {
    int64_t examples = 0;
    for (const Tokenized& part : parts) examples += Examples(part.examples).size();
    share /= static_cast<double>(examples);
    if (share >= 1) {
      refuse("{} leaves none of the {} examples to train on; lower it", setting, examples);
    }
  }
  std::vector<Tokenized> held;
  for (Tokenized& part : parts) {
    const auto divided = hold_out(part.examples, share);
    if (!divided) continue;
    require_targets(Examples(divided->train), part.data->name + " without its held-out rows", job);
    require_targets(Examples(divided->eval), "the held-out rows of " + part.data->name, job);
    part.examples = divided->train;
    const std::optional<int64_t> most = job.data.max_eval_rows;
    held.push_back({part.data, most ? first_examples(divided->eval, *most) : divided->eval});
  }
  if (held.empty()) {
    refuse(
        "{}: has one row, or only its copies, which {} cannot divide; add rows or drop the setting",
        parts.front().data->name, setting);
  }
  return held;
}

// It becomes part of a metric's name, so it has only what every tracker takes.
std::string label_of(const Data& data, const std::vector<HeldOutPart>& earlier) {
  std::string label = data.source.label;
  if (label.empty()) {
    const fs::path path = (fs::path(data.source.path) / "").parent_path();
    label = fs::is_regular_file(path) ? path.stem() : path.filename();
  }
  std::ranges::replace_if(
      label, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  std::string unique = label;
  for (int copy = 2; std::ranges::count(earlier, unique, &HeldOutPart::label) > 0; ++copy) {
    unique = fmt::format("{}-{}", label, copy);
  }
  return unique;
}

void mix_held_out(Inputs& inputs, const std::vector<Tokenized>& parts) {
  std::vector<Ingredient> ingredients;
  for (const Tokenized& part : parts) {
    ingredients.push_back({part.examples});
    if (parts.size() == 1) break;
    inputs.eval_parts.push_back(
        {label_of(*part.data, inputs.eval_parts), Examples(part.examples).size()});
  }
  inputs.eval_examples = mixed_examples(ingredients);
  const Examples held_out(inputs.eval_examples);
  inputs.eval_fingerprint = held_out.fingerprint();
  inputs.eval_longest = held_out.longest();
  inputs.has_prompts = held_out.counts().prompts > 0;
}

// Fewer rows than a source has were chosen before they were tokenized.
double repeats_of(const Tokenized& part, const JobSpec& job) {
  const RowChoice& choice = part.data->source.rows;
  if (!choice.total) return std::max(choice.weight, 1.0);
  const int64_t wanted = std::min(*choice.total, job.data.max_train_rows.value_or(*choice.total));
  const int64_t rows = count_rows(Examples(part.examples));
  return std::max(static_cast<double>(wanted) / static_cast<double>(rows), 1.0);
}

std::string name_of_mixture(const std::vector<Data>& sources) {
  constexpr size_t most_named = 3;
  std::string name;
  for (size_t i = 0; i < std::min(sources.size(), most_named); ++i) {
    name += (i > 0 ? " + " : "") + sources[i].name;
  }
  return sources.size() > most_named
             ? fmt::format("{} + {} more", name, sources.size() - most_named)
             : name;
}

// Returns what is held out of them.
std::vector<Tokenized> mix_training_rows(Inputs& inputs, const JobData& data, const JobSpec& job) {
  std::vector<Tokenized> parts;
  parts.reserve(data.train.size());
  for (const Data& source : data.train) {
    parts.push_back(tokenize_source(source, job.data.max_train_rows, inputs.encoding, job));
  }
  std::vector<Ingredient> ingredients;
  ingredients.reserve(parts.size());
  for (const Tokenized& part : parts) ingredients.push_back({.repeats = repeats_of(part, job)});
  std::vector<Tokenized> held;
  if (job.data.eval_fraction > 0) held = split_off_held_out(parts, job);
  Cut left_out;
  for (size_t i = 0; i < parts.size(); ++i) {
    ingredients[i].examples = parts[i].examples;
    const Cut& more = parts[i].left_out;
    left_out = {left_out.examples + more.examples, left_out.tokens + more.tokens,
                left_out.targets + more.targets, left_out.answers + more.answers};
    if (parts.size() == 1) break;
    const Examples own(parts[i].examples);
    notice("{}: {}, {}{}", data.train[i].name, count_text(own.size(), "example"),
           count_text(own.total_tokens(), "token"),
           ingredients[i].repeats > 1
               ? fmt::format(", {:.3g} times in an epoch", ingredients[i].repeats)
               : "");
  }
  inputs.train_examples = mixed_examples(ingredients);
  inputs.train_cut = cut_of(Examples(inputs.train_examples), left_out);
  return held;
}

}  // namespace

void tokenize_data(Inputs& inputs, const JobData& data, const JobSpec& job) {
  inputs.data_name = name_of_mixture(data.train.empty() ? data.eval : data.train);
  std::vector<Tokenized> held;
  if (job.data.streams) {
    prepare_stream(inputs, data.train, job);
  } else if (!data.train.empty()) {
    held = mix_training_rows(inputs, data, job);
  }
  for (const Data& source : data.eval) {
    if (source.source.rows.weight > 1) {
      refuse("{}: is held out, so its weight cannot be above 1; lower it", source.name);
    }
    held.push_back(tokenize_source(source, job.data.max_eval_rows, inputs.encoding, job));
  }
  if (!held.empty()) mix_held_out(inputs, held);
  if (inputs.train_examples.empty()) return;

  const Examples examples(inputs.train_examples);
  if (!held.empty()) {
    inputs.held_out_overlap = count_overlap(examples, Examples(inputs.eval_examples));
  }
  inputs.has_prompts = inputs.has_prompts || examples.counts().prompts > 0;
  inputs.train_size = {examples.size(), examples.total_tokens(), examples.longest()};
  if (job.data.form == RowForm::preferences || job.data.form == RowForm::ranked) {
    inputs.pair_size = size_of_pairs(examples);
  }
}

}  // namespace xlaunch
