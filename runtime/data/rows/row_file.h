#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "runtime/text/value.h"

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

  // The extension says which format it is, and any unknown one means JSON.
  static std::unique_ptr<RowFile> open(const std::filesystem::path& path);

  virtual std::optional<RawRow> next() = 0;
  virtual double fraction_read() const = 0;
  // A dict of the row's columns. Refuses with file and line. Safe to call beside `next`.
  virtual Value parse(const RawRow& row) const = 0;
};

std::unique_ptr<RowFile> open_json_rows(const std::filesystem::path& path);
// CSV and its kin, with a header and perhaps a title above it.
std::unique_ptr<RowFile> open_table_rows(const std::filesystem::path& path, char usual_delimiter);
// A row's number stands for its line.
std::unique_ptr<RowFile> open_parquet_rows(const std::filesystem::path& path);
// Each line that is not blank is a row's `text`.
std::unique_ptr<RowFile> open_text_rows(const std::filesystem::path& path);

// A Parquet cell of bytes that are no text, such as an image, is a dict with only this key.
inline constexpr const char* opaque_cell_key = "bytes that are no text";

void require_row_within_limit(size_t bytes, std::string_view file, int64_t line);

}  // namespace xlaunch
