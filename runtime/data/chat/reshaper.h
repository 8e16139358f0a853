#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "runtime/job/settings/data_sources.h"
#include "runtime/text/value.h"

namespace xlaunch {

// Gives rows the names that a RowShape asks for. Safe to share between threads.
class Reshaper {
 public:
  explicit Reshaper(RowShape shape) : shape_(std::move(shape)), seen_(shape_.columns.size()) {}

  Value operator()(const Value& row) const;
  // Refuses a column that no row so far has had, which is most likely misspelt.
  void require_columns(std::string_view source) const;

 private:
  Value with_new_columns(const Value& row) const;
  Value with_new_messages(const Value& cell) const;

  RowShape shape_;
  mutable std::vector<std::atomic<bool>> seen_;
};

}  // namespace xlaunch
