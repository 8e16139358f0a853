#pragma once

#include <deque>
#include <vector>

#include "runtime/data/rows/row_file.h"
#include "runtime/data/rows/text_stream.h"

namespace xlaunch {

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
