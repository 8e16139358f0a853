#include "runtime/data/chat/reshaper.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/words.h"
#include "runtime/data/chat/columns.h"

namespace xlaunch {

Reshaper::Reshaper(RowShape shape) : shape_(std::move(shape)) {
  for (const auto& [name, parts] : shape_.columns) {
    for (const std::string& part : parts) {
      const bool is_optional = (part == name || &part != &parts.front()) &&
                               is_listed(part, "input system tools chat_template_kwargs");
      if (!is_optional) seen_[part] = false;
    }
  }
}

Value Reshaper::operator()(const Value& row) const {
  Value renamed = shape_.columns.empty() ? row : with_new_columns(row);
  if (shape_.message_fields.empty() && shape_.roles.empty()) return renamed;
  Value::Dict cells = renamed.as_dict();
  for (auto& [name, cell] : cells) {
    if (is_listed(name.as_string(),
                  "messages conversations conversation prompt completion chosen rejected")) {
      cell = with_new_messages(cell);
    }
  }
  return Value::dict(std::move(cells));
}

void Reshaper::require_columns(std::string_view source) const {
  for (const auto& [column, is_seen] : seen_) {
    if (is_seen) continue;
    refuse("{}: no row has the column {:?}; correct it in the source's columns", source, column);
  }
}

Value Reshaper::with_new_columns(const Value& row) const {
  for (auto& [column, is_seen] : seen_) {
    if (!is_seen && row.find(column) != nullptr) is_seen = true;
  }
  Value::Dict cells;
  for (const auto& [name, parts] : shape_.columns) {
    Value made;
    for (const std::string& part : parts) {
      const Value* cell = row.find(part);
      if (cell == nullptr || cell->is_missing()) continue;
      if (made.is_missing() || is_empty_cell(made)) {
        made = *cell;
      } else if (!is_empty_cell(*cell)) {
        made = Value::string(text_of_cell(made, name) + "\n" + text_of_cell(*cell, part));
      }
    }
    if (!made.is_missing()) cells.emplace_back(Value::string(name), std::move(made));
  }
  return Value::dict(std::move(cells));
}

// `cell` may be one message or a list of them. Anything else stays as it is.
Value Reshaper::with_new_messages(const Value& cell) const {
  if (cell.is(Value::Type::list)) {
    Value::List messages = cell.as_list();
    for (Value& message : messages) {
      if (message.is(Value::Type::dict)) message = with_new_messages(message);
    }
    return Value::list(std::move(messages));
  }
  if (!cell.is(Value::Type::dict)) return cell;
  Value::Dict fields = cell.as_dict();
  for (const auto& [ours, theirs] : shape_.message_fields) {
    const Value* value = cell.find(theirs);
    if (value == nullptr) continue;
    std::erase_if(fields, [&](const auto& field) {
      return field.first.as_string() == ours || field.first.as_string() == theirs;
    });
    fields.emplace_back(Value::string(ours), *value);
  }
  for (auto& [name, value] : fields) {
    if (!is_listed(name.as_string(), "role from") || !value.is(Value::Type::string)) continue;
    const auto role = shape_.roles.find(value.as_string());
    if (role != shape_.roles.end()) value = Value::string(role->second);
  }
  return Value::dict(std::move(fields));
}

}  // namespace xlaunch
