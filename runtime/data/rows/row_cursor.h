#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/data/rows/row_file.h"

namespace xlaunch {

struct OpenRows {
  std::filesystem::path path;
  std::unique_ptr<RowFile> rows;
};

// A row with the file that can parse it.
struct FiledRow {
  std::shared_ptr<const OpenRows> file;
  RawRow raw;
};

// The rows of some files, one after another.
class RowCursor {
 public:
  struct Place {
    int64_t file = 0;
    // Those of that file that have been read.
    int64_t rows = 0;
  };
  // Empty past the last. It is called once for each file, in order.
  using FileAt = std::function<std::optional<std::filesystem::path>(int64_t index)>;

  RowCursor(FileAt file_at, Place start) : file_at_(std::move(file_at)), place_(start) {}
  explicit RowCursor(std::vector<std::filesystem::path> files);

  std::optional<FiledRow> next();
  // Passes over at most so many rows, and returns how many there were.
  int64_t skip(int64_t rows);

  Place place() const { return place_; }
  // The files that it has come to the end of since the last row.
  int64_t empty_files() const { return empty_files_; }
  double bytes_read() const;

 private:
  FileAt file_at_;
  Place place_;
  std::shared_ptr<OpenRows> open_;
  int64_t empty_files_ = 0;
  double bytes_before_ = 0;
  double file_bytes_ = 0;
};

}  // namespace xlaunch
