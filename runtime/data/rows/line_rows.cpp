// Formats that are read line by line: plain text, and tables whose cells may be quoted.

#include <algorithm>
#include <set>
#include <vector>

#include "env/error.h"
#include "env/text.h"
#include "runtime/data/rows/row_file.h"
#include "runtime/data/rows/text_stream.h"

namespace xlaunch {
namespace {

constexpr size_t npos = std::string_view::npos;

class LineRows : public RowFile {
 public:
  explicit LineRows(const fs::path& path) : stream_(path), name_(path.string()) {}

  double fraction_read() const override { return stream_.fraction_read(); }

 protected:
  const std::string& name() const { return name_; }

  // Appends a line without its end, which is LF, CRLF or CR. False at the end of the file.
  bool append_line(RawRow& row) {
    if (stream_.peek().empty()) return false;
    if (row.line == 0) row.line = lines_ + 1;
    ++lines_;
    for (auto bytes = stream_.peek(); !bytes.empty(); bytes = stream_.peek()) {
      const size_t count =
          std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) -
          bytes.begin();
      require_row_within_limit(row.text.size() + count, name_, row.line);
      row.text += bytes.substr(0, count);
      stream_.consume(count);
      if (count < bytes.size()) break;
    }
    for (const char end : {'\r', '\n'}) stream_.consume(stream_.peek().starts_with(end) ? 1 : 0);
    return true;
  }

  // Skips lines that hold nothing but `filler`.
  std::optional<RawRow> next_line(std::string_view filler) {
    for (RawRow row; append_line(row); row = {}) {
      if (row.text.find_first_not_of(filler) != npos) return row;
    }
    return std::nullopt;
  }

 private:
  TextStream stream_;
  const std::string name_;
  int64_t lines_ = 0;
};

class TextRows final : public LineRows {
 public:
  using LineRows::LineRows;

  std::optional<RawRow> next() override { return next_line(" \t\x1A"); }

  Value parse(const RawRow& row) const override {
    require_utf8(row.text, name(), row.line);
    return Value::dict({{Value::string("text"), Value::string(row.text)}});
  }
};

// Splits a record into cells as it arrives. A quote is special only at the start of a cell.
class CellSplitter {
 public:
  // With `padded`, a space after a delimiter belongs to the delimiter.
  explicit CellSplitter(char delimiter, bool padded = false)
      : delimiter_(delimiter), padded_(padded) {}

  void add(std::string_view text) {
    for (const char c : text) add(c);
  }
  bool in_quotes() const { return state_ == State::quoted; }
  bool has_stray_quote() const { return has_stray_quote_; }
  std::vector<std::string>& cells() { return cells_; }

 private:
  enum class State { start, plain, quoted, after_quote };

  void add(char c) {
    std::string& cell = cells_.back();
    if (std::exchange(expects_padding_, false) && c == ' ') return;
    if (state_ == State::quoted) {
      if (c == '"') state_ = State::after_quote;
      if (c != '"') cell += c;
    } else if (c == delimiter_) {
      cells_.emplace_back();
      expects_padding_ = padded_;
      state_ = State::start;
    } else if (c == '"' && state_ != State::plain) {
      if (state_ == State::start) cell.clear();
      if (state_ == State::after_quote) cell += c;
      state_ = State::quoted;
    } else if (state_ != State::after_quote || c != ' ') {
      has_stray_quote_ |= state_ == State::after_quote;
      cell += c;
      if (c != ' ') state_ = State::plain;
    }
  }

  char delimiter_;
  bool padded_;
  bool expects_padding_ = false;
  State state_ = State::start;
  bool has_stray_quote_ = false;
  std::vector<std::string> cells_{1};
};

class TableRows final : public LineRows {
 public:
  explicit TableRows(const fs::path& path) : LineRows(path) {
    std::optional<RawRow> header = next_line(" \t,;|");
    if (!header) return;
    // Excel's way to name the delimiter.
    if (header->text.starts_with("sep=") && header->text.size() == 5) {
      delimiter_ = header->text.back();
      header = next_line(" \t,;|");
    } else {
      choose_delimiter(header->text, to_lower(path.extension().string()) == ".tsv" ? '\t' : ',');
    }
    if (header) read_header(*header);
  }

  std::optional<RawRow> next() override {
    std::optional<RawRow> row = next_line(std::string(" \t\x1A") + delimiter_);
    if (!row || row->text.find('"') == npos) return row;
    CellSplitter splitter(delimiter_);
    splitter.add(row->text);
    while (splitter.in_quotes()) {
      const size_t done = row->text.size();
      row->text += '\n';
      if (!append_line(*row)) {
        refuse("{}:{}: a quote is never closed; close it, and double any quote inside a cell",
               name(), row->line);
      }
      splitter.add(std::string_view(row->text).substr(done));
    }
    return row;
  }

  Value parse(const RawRow& row) const override {
    std::vector<std::string> cells = cells_of(row);
    while (cells.size() > columns_.size() && trim(cells.back()).empty()) cells.pop_back();
    if (cells.size() > columns_.size() || cells.size() < named_columns_) {
      refuse(
          "{}:{}: the row has {} cells and the header on line {} has {}; quote cells that hold "
          "{:?}, and put nothing above the header",
          name(), row.line, cells.size(), header_line_, named_columns_, delimiter_);
    }
    Value::Dict entries;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (columns_[i].as_string().empty()) continue;
      entries.emplace_back(columns_[i], Value::string(std::move(cells[i])));
    }
    return Value::dict(std::move(entries));
  }

 private:
  void choose_delimiter(std::string_view header, char usual) {
    const auto cells_with = [&](char delimiter) {
      CellSplitter splitter(delimiter);
      splitter.add(header);
      return splitter.has_stray_quote() ? 0 : splitter.cells().size();
    };
    delimiter_ = std::ranges::max({usual, ',', ';', '\t', '|'}, {}, cells_with);
  }

  std::vector<std::string> cells_of(const RawRow& row) const {
    require_utf8(row.text, name(), row.line);
    CellSplitter splitter(delimiter_, padded_);
    splitter.add(row.text);
    if (splitter.has_stray_quote()) {
      refuse("{}:{}: text follows a cell's closing quote; double any quote inside a cell", name(),
             row.line);
    }
    return std::move(splitter.cells());
  }

  void read_header(const RawRow& header) {
    header_line_ = header.line;
    padded_ = header.text.find({delimiter_, ' '}) != npos;
    std::set<std::string> seen;
    for (const std::string& cell : cells_of(header)) {
      const std::string column(trim(cell));
      columns_.push_back(Value::string(column));
      if (column.empty()) continue;
      named_columns_ = columns_.size();
      if (!seen.insert(column).second) {
        refuse("{}:{}: two columns are named {:?}; rename one", name(), header.line, column);
      }
    }
  }

  char delimiter_ = ',';
  bool padded_ = false;
  Value::List columns_;
  size_t named_columns_ = 0;  // up to the last one with a name
  int64_t header_line_ = 0;
};

}  // namespace

std::unique_ptr<RowFile> open_table_rows(const fs::path& path) {
  return std::make_unique<TableRows>(path);
}

std::unique_ptr<RowFile> open_text_rows(const fs::path& path) {
  return std::make_unique<TextRows>(path);
}

}  // namespace xlaunch
