#include "runtime/data/encoding/token_rows.h"

#include <optional>

#include "env/base/error.h"
#include "runtime/data/examples/examples.h"

namespace xlaunch {
namespace {

using Numbers = std::vector<int32_t>;

// A column of whole numbers below `limit`, unless the row lacks it.
std::optional<Numbers> read_numbers(const Value& row, std::string_view name, int64_t limit) {
  const Value* column = row.find(name);
  if (column == nullptr || column->is_missing()) return std::nullopt;
  if (!column->is(Value::Type::list)) {
    refuse("{} is {}; it must be a list of whole numbers", name, describe_type(*column));
  }
  Numbers numbers;
  numbers.reserve(column->as_list().size());
  for (const Value& item : column->as_list()) {
    if (!item.is_number()) {
      refuse("{}[{}] is {}; it must be a whole number", name, numbers.size(), describe_type(item));
    }
    const double number = item.as_real();
    const bool in_range = number >= 0 && number < static_cast<double>(limit);
    if (!in_range && (name != "labels" || number != ignored_label)) {
      if (name.find("mask") != std::string_view::npos) {
        refuse("{}[{}] is {}; it must be 0 or 1", name, numbers.size(), number);
      }
      refuse("{}[{}] is {}, outside the model's vocabulary of {}; use this model's tokenizer", name,
             numbers.size(), number, limit);
    }
    if (static_cast<int32_t>(number) != number) {
      refuse("{}[{}] is {}; it must be a whole number", name, numbers.size(), number);
    }
    numbers.push_back(static_cast<int32_t>(number));
  }
  return numbers;
}

}  // namespace

Example read_token_row(const Value& row, int64_t vocab_size, const DataSpec& spec) {
  const Numbers ids = read_numbers(row, "input_ids", vocab_size).value();
  const auto read_beside = [&](std::string_view name, int64_t limit) {
    auto numbers = read_numbers(row, name, limit);
    if (numbers && numbers->size() != ids.size()) {
      refuse("{} has {} entries and input_ids has {}; give one for each token, unshifted", name,
             numbers->size(), ids.size());
    }
    return numbers;
  };

  const auto given_labels = read_beside("labels", vocab_size);
  Numbers labels = given_labels.value_or(ids);
  for (const auto& [name, wanted] : {std::pair{"completion_mask", spec.completion_only_loss},
                                     {"assistant_masks", spec.assistant_only_loss}}) {
    const auto learnt = wanted == false ? std::nullopt : read_beside(name, 2);
    if (wanted == true && !learnt && !given_labels) {
      refuse("the loss is set to cover only a part, but the row has no labels or {}; add one",
             name);
    }
    for (size_t i = 0; learnt && i < ids.size(); ++i) {
      if ((*learnt)[i] == 0) labels[i] = ignored_label;
    }
  }
  const auto attended = read_beside("attention_mask", 2);
  if (!attended) return {ids, std::move(labels)};

  Example example;
  for (size_t i = 0; i < ids.size(); ++i) {
    if ((*attended)[i] == 0) continue;
    example.ids.push_back(ids[i]);
    example.labels.push_back(labels[i]);
  }
  return example;
}

}  // namespace xlaunch
