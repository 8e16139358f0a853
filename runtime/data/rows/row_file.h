#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/data/rows/text_stream.h"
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
// Parquet or Arrow. A row's number stands for its line.
std::unique_ptr<RowFile> open_parquet_rows(const std::filesystem::path& path);

// A Parquet cell of bytes that are no text, such as an image, is a dict with only this key.
inline constexpr const char* opaque_cell_key = "bytes that are no text";

void require_row_within_limit(size_t bytes, std::string_view file, int64_t line);

// A format that is read line by line. A line ends with LF, CRLF or CR.
class LineRows : public RowFile {
 public:
  explicit LineRows(const fs::path& path) : stream_(path), name_(path.string()) {}

  double fraction_read() const override { return stream_.fraction_read(); }

 protected:
  const std::string& name() const { return name_; }

  // Appends a line without its end. False at the end of the file.
  bool append_line(RawRow& row);
  // Skips lines that hold nothing but `filler`.
  std::optional<RawRow> next_line(std::string_view filler);
  // What the first `count` calls of next_line will give, or those that the file has.
  std::vector<RawRow> look_ahead(size_t count, std::string_view filler);

 private:
  std::optional<RawRow> read_line();

  TextStream stream_;
  const std::string name_;
  int64_t lines_ = 0;
  std::deque<RawRow> read_ahead_;
};

}  // namespace xlaunch
