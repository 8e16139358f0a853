#include "runtime/data/rows/row_file.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/files/file_names.h"

namespace xlaunch {
namespace {

bool holds_more_than(std::string_view filler, const RawRow& line) {
  return line.text.find_first_not_of(filler) != std::string::npos;
}

// Each line that is not blank is a row's `text`.
class TextRows final : public LineRows {
 public:
  using LineRows::LineRows;

  std::optional<RawRow> next() override { return next_line(" \t\x1A"); }

  Value parse(const RawRow& row) const override {
    require_utf8(row.text, name(), row.line);
    return Value::dict({{Value::string("text"), Value::string(row.text)}});
  }
};

}  // namespace

std::unique_ptr<RowFile> RowFile::open(const std::filesystem::path& path) {
  switch (kind_of(path).format) {
    case Format::csv: return open_table_rows(path, ',');
    case Format::tsv: return open_table_rows(path, '\t');
    case Format::parquet:
    case Format::arrow: return open_parquet_rows(path);
    case Format::text: return std::make_unique<TextRows>(path);
    default: return open_json_rows(path);
  }
}

void require_row_within_limit(size_t bytes, std::string_view file, int64_t line) {
  if (bytes <= row_limit_bytes) return;
  refuse(
      "{}:{}: the row is larger than the limit of {}; split it, or close its quotes and brackets",
      file, line, format_bytes(row_limit_bytes));
}

std::optional<RawRow> LineRows::read_line() {
  if (stream_.peek().empty()) return std::nullopt;
  RawRow line{.line = ++lines_};
  for (auto bytes = stream_.peek(); !bytes.empty(); bytes = stream_.peek()) {
    const size_t count =
        std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin();
    require_row_within_limit(line.text.size() + count, name_, line.line);
    line.text += bytes.substr(0, count);
    stream_.consume(count);
    if (count < bytes.size()) break;
  }
  for (const char end : {'\r', '\n'}) stream_.consume(stream_.peek().starts_with(end) ? 1 : 0);
  return line;
}

bool LineRows::append_line(RawRow& row) {
  std::optional<RawRow> line;
  if (read_ahead_.empty()) {
    line = read_line();
  } else {
    line = std::move(read_ahead_.front());
    read_ahead_.pop_front();
  }
  if (!line) return false;
  if (row.line == 0) {
    row = std::move(*line);
  } else {
    require_row_within_limit(row.text.size() + line->text.size(), name_, row.line);
    row.text += line->text;
  }
  return true;
}

std::optional<RawRow> LineRows::next_line(std::string_view filler) {
  for (RawRow row; append_line(row); row = {}) {
    if (holds_more_than(filler, row)) return row;
  }
  return std::nullopt;
}

std::vector<RawRow> LineRows::look_ahead(size_t count, std::string_view filler) {
  std::vector<RawRow> lines;
  while (lines.size() < count) {
    std::optional<RawRow> line = read_line();
    if (!line) break;
    if (holds_more_than(filler, *line)) lines.push_back(*line);
    read_ahead_.push_back(std::move(*line));
  }
  return lines;
}

}  // namespace xlaunch
