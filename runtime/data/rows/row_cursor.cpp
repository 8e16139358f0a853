#include "runtime/data/rows/row_cursor.h"

#include <utility>

namespace xlaunch {

RowCursor::RowCursor(std::vector<fs::path> files)
    : file_at_([files = std::move(files)](int64_t index) {
        return index < std::ssize(files) ? std::optional(files[index]) : std::nullopt;
      }) {}

std::optional<FiledRow> RowCursor::next() {
  for (;; place_ = {.file = place_.file + 1}) {
    if (!open_) {
      const std::optional<fs::path> path = file_at_(place_.file);
      if (!path) return std::nullopt;
      open_ = std::make_shared<OpenRows>(OpenRows{*path, RowFile::open(*path)});
      file_bytes_ = static_cast<double>(fs::file_size(*path));
      for (int64_t row = 0; row < place_.rows; ++row) open_->rows->next();
    }
    if (auto raw = open_->rows->next()) {
      ++place_.rows;
      empty_files_ = 0;
      return FiledRow{open_, std::move(*raw)};
    }
    open_.reset();
    ++empty_files_;
    bytes_before_ += file_bytes_;
  }
}

int64_t RowCursor::skip(int64_t rows) {
  int64_t passed = 0;
  while (passed < rows && next()) ++passed;
  return passed;
}

double RowCursor::bytes_read() const {
  return bytes_before_ + (open_ ? file_bytes_ * open_->rows->fraction_read() : 0);
}

}  // namespace xlaunch
