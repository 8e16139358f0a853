#include "runtime/data/chat/marks.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/chat/columns.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch {

using Type = Value::Type;

std::optional<bool> truth_of(const Value& cell) {
  if (cell.is_number() && (cell.as_real() == 0 || cell.as_real() == 1)) return cell.as_real() == 1;
  if (!cell.is(Type::string)) return std::nullopt;
  const std::string word = to_lower(trim(cell.as_string()));
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

std::optional<bool> read_mark(const Value& object) {
  std::optional<bool> mark;
  for (const char* name :
       {"weight", "train", "training", "trainable", "loss", "loss_weight", "loss_scale"}) {
    const Value* cell = find_column(object, {name});
    if (cell == nullptr) continue;
    const std::optional<bool> truth = truth_of(*cell);
    if (!truth) {
      refuse("{} is {:.40}, but text is either learnt or not; use 1 or 0", name,
             jinja::to_json(*cell));
    }
    mark = mark.value_or(true) && *truth;
  }
  // These only ever exclude.
  for (const auto& [name, excluding] : {std::pair{"mask", true},
                                        {"masked", true},
                                        {"loss_mask", false},
                                        {"step_loss_mask", false}}) {
    const Value* cell = find_column(object, {name});
    if (cell != nullptr && truth_of(*cell) == excluding) mark = false;
  }
  return mark;
}

std::vector<Passage> divide_by_ranges(std::string_view text, const Value& ranges,
                                      std::string_view name) {
  const std::vector<std::string_view> characters = jinja::characters(text);
  // How many learnt ranges open, less how many close, at each character.
  std::vector<int64_t> opened(characters.size() + 1);
  const Value list = list_of_cell(ranges, name);
  for (const Value& range : list.as_list()) {
    const Value* first = range.find("begin_offset");
    const Value* last = range.find("end_offset");
    if (first == nullptr || last == nullptr || !first->is_whole() || !last->is_whole() ||
        first->as_integer() < 0 || first->as_integer() > last->as_integer() ||
        first->as_integer() >= std::ssize(characters) || !read_mark(range)) {
      refuse(
          "{} holds {:.80}; give train, and a begin_offset and end_offset within the {} "
          "characters of the text",
          name, jinja::to_json(range), characters.size());
    }
    if (read_mark(range) == false) continue;
    ++opened[first->as_integer()];
    --opened[std::min(last->as_integer(), std::ssize(characters) - 1) + 1];
  }
  std::vector<Passage> passages;
  int64_t open = 0;
  for (size_t i = 0; i < characters.size(); ++i) {
    open += opened[i];
    if (passages.empty() || passages.back().is_learnt != (open > 0)) {
      passages.push_back({"", open > 0});
    }
    passages.back().text += characters[i];
  }
  return passages;
}

}  // namespace xlaunch
