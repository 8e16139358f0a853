#include "runtime/python/padded_rows.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "runtime/job/model/prefix_rules.h"

namespace xlaunch {

PaddedRows::PaddedRows(const PaddedBatch& batch, const ModelConfig& model) {
  const auto is_word = [&](int64_t id) { return id >= 0 && id < model.vocab_size; };
  const auto is_label = [&](int64_t id) { return id == ignored_label || is_word(id); };
  if (!std::ranges::all_of(batch.ids, is_word) || !std::ranges::all_of(batch.targets, is_label)) {
    objection_ = "a token lies outside the vocabulary";
  } else if (PrefixRules::of(model).class_of(batch.columns + 1) > 0) {
    objection_ = "LongRoPE turns all rows of a batch by the length of its longest";
  }
  for (int64_t first = 0; first < std::ssize(batch.ids) && objection_.empty();
       first += batch.columns) {
    objection_ = read_row(batch, first, model);
  }
  if (objection_.empty() && ids_.empty()) objection_ = "the batch has no tokens";
}

std::string PaddedRows::read_row(const PaddedBatch& batch, int64_t first,
                                 const ModelConfig& model) {
  const auto is_real = [&](int64_t place) { return batch.mask.empty() || batch.mask[place] != 0; };
  int64_t begin = first;
  int64_t end = first + batch.columns;
  while (begin < end && !is_real(begin)) ++begin;
  while (begin < end && !is_real(end - 1)) --end;
  for (int64_t place = first; place < first + batch.columns; ++place) {
    if (place < begin || place >= end) {
      if (batch.targets[place] != ignored_label) return "the labels ask padding to predict a token";
    } else if (!batch.mask.empty() && batch.mask[place] != 1) {
      return "the attention mask has gaps, or numbers other than 0 and 1";
    }
  }
  // Rotary and ALiBi positions count only by their differences.
  if (batch.positions.empty() && begin > first && !model.names.position_embedding.empty()) {
    return "padding on the left moves the learnt positions";
  }
  for (int64_t place = begin; place < end && !batch.positions.empty(); ++place) {
    if (batch.positions[place] == place - begin) continue;
    if (batch.positions[place] != 0 || !batch.separates_packed) {
      return "position_ids do not count each example's tokens from 0";
    }
    add_example(batch, begin, place);
    begin = place;
  }
  if (begin < end) add_example(batch, begin, end);
  if (model.positions_are_limited && begin < end &&
      offsets_.back() - offsets_.end()[-2] > model.max_positions) {
    return "the rows are longer than the model's positions";
  }
  return "";
}

void PaddedRows::add_example(const PaddedBatch& batch, int64_t begin, int64_t end) {
  labels_.push_back(ignored_label);
  for (int64_t place = begin; place < end; ++place) {
    const auto target = static_cast<int32_t>(batch.targets[place]);
    ids_.push_back(static_cast<int32_t>(batch.ids[place]));
    places_.push_back(place);
    labels_.push_back(target);
    if (is_target(target)) predictors_.push_back(place);
  }
  // An example's labels belong to its tokens, so one more token carries what the last predicts.
  if (is_target(labels_.back())) {
    ids_.push_back(labels_.back());
    places_.push_back(-1);
  } else {
    labels_.pop_back();
  }
  offsets_.push_back(std::ssize(ids_));
}

std::vector<ExampleView> PaddedRows::examples() const {
  std::vector<ExampleView> views;
  for (size_t example = 0; example + 1 < offsets_.size(); ++example) {
    const int64_t start = offsets_[example];
    const int64_t length = offsets_[example + 1] - start;
    views.push_back({.row = std::ssize(views),
                     .ids = std::span(ids_).subspan(start, length),
                     .labels = std::span(labels_).subspan(start, length)});
  }
  return views;
}

int64_t PaddedRows::digest() const {
  size_t digest = 0;
  for (const std::vector<int32_t>* list : {&ids_, &labels_}) {
    const std::string_view bytes(reinterpret_cast<const char*>(list->data()),
                                 list->size() * sizeof(int32_t));
    digest = digest * 31 + std::hash<std::string_view>()(bytes);
  }
  // Ranks compare it as a double.
  return static_cast<int64_t>(digest >> 12);
}

}  // namespace xlaunch
