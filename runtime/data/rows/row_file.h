#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "runtime/data/value.h"

namespace xlaunch {

inline constexpr size_t row_limit_bytes = size_t{16} << 20;

// A row's text, not yet parsed.
struct RawRow {
  std::string text;
  int64_t line = 0;  // where it begins
};

// The rows of a data file. Cutting them apart is quick and serial; parsing them is for any thread.
class RowFile {
 public:
  virtual ~RowFile() = default;

  static std::unique_ptr<RowFile> open(const std::filesystem::path& path);

  virtual std::optional<RawRow> next() = 0;
  virtual double fraction_read() const = 0;
  // A dict of the row's columns. Refuses with file and line. Safe to call beside `next`.
  virtual Value parse(const RawRow& row) const = 0;
};

std::unique_ptr<RowFile> open_json_rows(const std::filesystem::path& path);

}  // namespace xlaunch
