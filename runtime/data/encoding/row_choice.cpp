#include "runtime/data/encoding/row_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "runtime/tensors/random.h"

namespace xlaunch {
namespace {

constexpr int64_t countless = std::numeric_limits<int64_t>::max();

bool has_relative_bound(const RowSlice& slice) {
  return (slice.from && slice.from->needs_count()) || (slice.to && slice.to->needs_count());
}

// The first row and their number, among so many.
std::pair<int64_t, int64_t> bounds_among(int64_t rows, const RowChoice& choice) {
  const auto& [from, to] = choice.slice;
  const int64_t first = from ? from->row_among(rows) : 0;
  const int64_t end = to ? to->row_among(rows) : rows;
  return {first, std::clamp<int64_t>(end - first, 0, choice.most.value_or(countless))};
}

bool starts_row(const Examples& examples, int64_t example) {
  return example == 0 || examples.origin(example).continues_row == 0;
}

}  // namespace

std::optional<int64_t> rows_needed(const RowChoice& choice) {
  if (has_relative_bound(choice.slice)) return std::nullopt;
  const auto [first, count] = bounds_among(countless, choice);
  return first + count < countless ? std::optional(first + count) : std::nullopt;
}

std::pair<int64_t, RowSpan> choose_rows(const std::vector<fs::path>& files,
                                        const RowChoice& choice) {
  const bool samples = choice.weight < 1 || choice.total;
  const int64_t rows = samples || has_relative_bound(choice.slice)
                           ? RowCursor(files).skip(rows_needed(choice).value_or(countless))
                           : countless;
  const auto [first, count] = bounds_among(rows, choice);
  RowSpan span{.count = count};
  for (const fs::path& file : files) span.bytes += fs::file_size(file);
  if (samples) {
    const auto share = static_cast<int64_t>(choice.weight * static_cast<double>(count));
    span.picks = pick_at_random(choice.total.value_or(std::max<int64_t>(share, 1)), count);
  }
  return {first, std::move(span)};
}

void add_choice(Digest& key, const RowChoice& choice) {
  for (const auto& bound : {choice.slice.from, choice.slice.to}) {
    key.add(bound ? fmt::format("{} {}", bound->value, bound->is_percent) : "");
  }
  key.add(choice.most.value_or(0)).add(choice.total.value_or(0));
  key.add(fmt::format("{} {} {} {}", std::min(choice.weight, 1.0), choice.shape.columns,
                      choice.shape.message_fields, choice.shape.roles));
}

std::vector<bool> pick_at_random(int64_t count, int64_t among) {
  const RandomKey random = RandomKey().fold("rows");
  std::vector<bool> picks(among);
  for (int64_t i = 0; i < among; ++i) {
    picks[i] = static_cast<int64_t>(random.bits(i) % (among - i)) < count;
    count -= picks[i] ? 1 : 0;
  }
  return picks;
}

int64_t count_rows(const Examples& examples) {
  int64_t rows = 0;
  for (int64_t i = 0; i < examples.size(); ++i) rows += starts_row(examples, i) ? 1 : 0;
  return rows;
}

void copy_rows(const Examples& examples, const std::vector<bool>& picks, ExamplesWriter& writer) {
  for (int64_t i = 0, row = -1; i < examples.size(); ++i) {
    row += starts_row(examples, i) ? 1 : 0;
    if (!picks[row]) continue;
    writer.add(examples.input_ids(i), examples.labels(i), examples.origin(i), examples.note(i));
  }
}

void copy_uncut_rows(const Examples& examples, ExamplesWriter& writer) {
  std::vector<bool> is_whole;
  for (int64_t i = 0; i < examples.size(); ++i) {
    if (starts_row(examples, i)) is_whole.push_back(true);
    if (examples.origin(i).lost_tokens > 0) is_whole.back() = false;
  }
  copy_rows(examples, is_whole, writer);
}

}  // namespace xlaunch
