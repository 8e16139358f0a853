#pragma once

#include <atomic>
#include <map>
#include <string>
#include <string_view>

#include "runtime/job/settings/data_sources.h"
#include "runtime/text/value.h"

namespace xlaunch {

// Gives rows the names that a RowShape asks for. Safe to share between threads.
class Reshaper {
 public:
  explicit Reshaper(RowShape shape);

  Value operator()(const Value& row) const;
  // Refuses a column that no row so far has had, which is most likely misspelt.
  void require_columns(std::string_view source) const;

 private:
  Value with_new_columns(const Value& row) const;
  Value with_new_messages(const Value& cell) const;

  RowShape shape_;
  // By the names of the source's own columns.
  mutable std::map<std::string, std::atomic<bool>> seen_;
};

}  // namespace xlaunch
