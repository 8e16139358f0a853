#include "runtime/prepare/data/preview.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>

#include "env/base/error.h"
#include "env/base/visible.h"
#include "runtime/data/chat/columns.h"
#include "runtime/data/chat/tokenizer_files.h"
#include "runtime/data/examples/judgements.h"
#include "runtime/prepare/data/losses.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/json_value.h"

namespace xlaunch {
namespace {

constexpr int64_t examples_shown = 3;
constexpr int64_t widest_bar = 40;

struct Markers {
  std::string_view open, close;
};

Markers choose_markers() {
  return wants_color(STDOUT_FILENO) ? Markers{"\033[1;32m⟦", "⟧\033[0m"} : Markers{"⟦", "⟧"};
}

// Rows of ids need no tokenizer, so the model may have none that can be read.
std::unique_ptr<TokenizerFiles> tokenizer_if_any(const fs::path& folder) {
  if (!fs::exists(folder / "tokenizer.json")) return nullptr;
  try {
    return std::make_unique<TokenizerFiles>(folder, "");
  } catch (const Refusal& cause) {
    notice("showing ids instead of text: {}", cause.what());
    return nullptr;
  }
}

void print_prompt(const Examples& examples, int64_t row, const TokenizerFiles* files) {
  constexpr size_t longest_cell = 200;
  const auto ids = examples.input_ids(row);
  std::string text;
  for (const int32_t id : ids) {
    text += files != nullptr ? files->tokenizer().decode(id) : fmt::format(" {}", id);
  }
  const Markers markers = choose_markers();
  fmt::print("Example {}: a prompt of {} tokens\n{}{}the model's own answer{}\n", row + 1,
             ids.size(), visible(text, Breaks::all), markers.open, markers.close);
  const Value note = parse_json_value(examples.note(row), "a prompt's note");
  for (const auto& [name, cell] : note.as_dict()) {
    if (name.as_string() == "prompt") continue;
    const std::string json = jinja::to_json(cell);
    const std::string shown = fmt::format("{:.{}}", json, longest_cell);
    fmt::print("  {}: {}{}\n", visible(name.as_string()), visible(shown),
               shown.size() < json.size() ? "..." : "");
  }
  fmt::print("\n");
}

// Returns the text, and how many of its tokens are learnt.
std::pair<std::string, size_t> marked_text(std::span<const int32_t> ids,
                                           std::span<const int32_t> labels,
                                           const TokenizerFiles* files) {
  const auto is_learnt = [&](size_t i) { return i > 0 && is_target(labels[i]); };
  const Markers markers = choose_markers();
  std::string text;
  size_t learnt = 0;
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    std::string run;
    for (; end < ids.size() && is_learnt(end) == is_learnt(begin); ++end) {
      run += files != nullptr ? files->tokenizer().decode(ids[end]) : fmt::format(" {}", ids[end]);
    }
    run = visible(run, Breaks::all);
    if (is_learnt(begin)) learnt += end - begin;
    text += is_learnt(begin) ? fmt::format("{}{}{}", markers.open, run, markers.close) : run;
  }
  if (!text.ends_with('\n')) text += '\n';
  return {std::move(text), learnt};
}

void print_example(const Examples& examples, int64_t row, RowForm form,
                   const TokenizerFiles* files) {
  if (examples.is_prompt(row)) return print_prompt(examples, row, files);
  const auto ids = examples.input_ids(row);
  const auto print_part = [&](std::string_view kind, size_t begin, size_t end) {
    const auto [text, learnt] =
        marked_text(ids.subspan(begin, end - begin), examples.labels(row).subspan(begin), files);
    fmt::print("Example {}{}: {} tokens{}, {} {}\n{}\n", row + 1, kind, end - begin,
               examples.origin(row).lost_tokens > 0 ? " (truncated)" : "", learnt,
               has_judgements(form) ? "scored" : "learnt", text);
  };
  if (!has_judgements(form)) return print_part("", 0, ids.size());
  const Judgement judgement = Judgement::of(examples, row);
  if (form == RowForm::labelled) {
    return print_part(fmt::format(", label {}", judgement.is_desirable), 0, ids.size());
  }
  const size_t seam = start_of_rejected(examples.labels(row));
  print_part(judgement.margin != 0 ? fmt::format(", chosen by a margin of {}", judgement.margin)
                                   : ", chosen",
             0, seam);
  print_part(", rejected", seam, ids.size());
}

// The fields that follow an example's tokens in JSON.
std::string judgement_as_json(const Examples& examples, int64_t row, RowForm form) {
  if (form == RowForm::labelled) {
    return fmt::format(",\"label\":{}", Judgement::of(examples, row).is_desirable);
  }
  if (form != RowForm::ranked) return "";
  return fmt::format(",\"margin\":{}", Judgement::of(examples, row).margin);
}

void print_histogram(const Examples& examples) {
  std::map<size_t, int64_t> rows_up_to;
  for (int64_t row = 0; row < examples.size(); ++row) {
    ++rows_up_to[std::bit_ceil(examples.input_ids(row).size())];
  }
  int64_t most = 0;
  for (const auto& bucket : rows_up_to) most = std::max(most, bucket.second);
  fmt::print("{:>13} {:>9}\n", "Tokens", "Examples");
  const size_t last = rows_up_to.rbegin()->first;
  for (size_t limit = rows_up_to.begin()->first; limit <= last; limit *= 2) {
    const int64_t rows = rows_up_to[limit];
    const std::string bar((rows * widest_bar + most - 1) / most, '#');
    fmt::print("{:>13} {:>9}{}{}\n", fmt::format("{}-{}", limit / 2 + 1, limit), rows,
               bar.empty() ? "" : " ", bar);
  }
}

}  // namespace

void print_preview(const Examples& examples, RowForm form, const fs::path& model_folder) {
  const std::unique_ptr<TokenizerFiles> files = tokenizer_if_any(model_folder);
  const Markers markers = choose_markers();
  fmt::print("The model {} what is {}marked{}.\n\n",
             has_judgements(form) ? "is scored on" : "learns", markers.open, markers.close);
  for (int64_t row = 0; row < std::min(examples_shown, examples.size()); ++row) {
    print_example(examples, row, form, files.get());
  }
  print_histogram(examples);
  const ExampleCounts counts = examples.counts();
  fmt::print("\n{} examples, {} tokens, {} learnt; the longest has {}\n", examples.size(),
             examples.total_tokens(), counts.target_tokens, examples.longest());
  fmt::print("{} truncated, {} with nothing to learn\n", counts.truncated, counts.without_targets);
  if (counts.prompts > 0) {
    fmt::print("{} prompts, which the model answers itself\n", counts.prompts);
  }
  if (counts.truncated > 0) fmt::print("{}\n", describe(cut_of(examples)));
}

void print_examples_as_json(const Examples& examples, RowForm form) {
  for (int64_t row = 0; row < examples.size(); ++row) {
    if (examples.is_prompt(row)) {
      fmt::print("{{\"input_ids\":[{}],\"columns\":{}}}\n", fmt::join(examples.input_ids(row), ","),
                 examples.note(row));
      continue;
    }
    std::vector<int32_t> labels(examples.labels(row).begin(), examples.labels(row).end());
    std::vector<int64_t> lengths;  // stays empty unless the row is packed or a pair
    for (int32_t& label : labels) {
      if (label == example_start_label) lengths.push_back(0);
      if (!is_target(label)) label = ignored_label;
      if (!lengths.empty()) ++lengths.back();
    }
    fmt::print("{{\"input_ids\":[{}],\"labels\":[{}]{}{}}}\n",
               fmt::join(examples.input_ids(row), ","), fmt::join(labels, ","),
               lengths.empty() ? "" : fmt::format(",\"seq_lengths\":[{}]", fmt::join(lengths, ",")),
               judgement_as_json(examples, row, form));
  }
}

}  // namespace xlaunch
