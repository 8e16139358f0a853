// CSV and its kin: tables whose cells may be quoted.

#include <algorithm>
#include <set>
#include <vector>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "runtime/data/rows/row_file.h"

namespace xlaunch {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t most_lines_above_header = 20;
constexpr std::string_view filler = " \t,;|";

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

char delimiter_of(std::string_view line, std::string_view candidates) {
  return std::ranges::max(candidates, {}, [&](char delimiter) {
    CellSplitter splitter(delimiter);
    splitter.add(line);
    return splitter.has_stray_quote() ? 0 : splitter.cells().size();
  });
}

constexpr std::string_view usual_names =
    "text messages conversations conversation prompt completion response instruction input output "
    "user assistant system question answer";

// How much a line looks like a header, and how much like a title.
struct Likeness {
  Likeness(std::string_view line, std::string_view delimiters) {
    CellSplitter splitter(delimiter_of(line, delimiters));
    splitter.add(line);
    starts_blank = trim(splitter.cells().front()).empty();
    leaves_quote_open = splitter.in_quotes();
    has_only_words = line.find_first_of(" :#") == npos;
    for (const std::string& cell : splitter.cells()) {
      const std::string_view name = trim(cell);
      if (name.empty()) continue;
      ++filled;
      usual_columns += is_listed(to_lower(name), usual_names);
      has_only_names &= name.size() <= 64 && name.find_first_of("!?") == npos &&
                        !name.ends_with('.') && (name.front() < '0' || name.front() > '9');
      names_whole_row |= is_listed(to_lower(name), "text messages conversations conversation");
    }
  }

  bool is_lone_cell() const { return filled == 1 && !starts_blank; }

  int filled = 0;
  int usual_columns = 0;
  bool names_whole_row = false;
  bool starts_blank = false;
  bool leaves_quote_open = false;
  bool has_only_names = true;
  bool has_only_words = true;
};

// The index of the header among a file's first lines. A row may hold a word such as "text" too, so
// a later line wins only if it is wider than the first, or has several usual names.
size_t find_header(std::vector<Likeness> lines) {
  // What follows an open quote lies within a cell.
  lines.erase(std::ranges::find_if(lines, &Likeness::leaves_quote_open), lines.end());
  if (lines.empty()) return 0;
  const Likeness& first = lines.front();
  if (first.usual_columns > 0 && first.filled > 1) return 0;
  const bool could_be_header = first.filled > 1 && first.has_only_names && first.has_only_words;
  for (size_t i = 1; i < lines.size(); ++i) {
    const Likeness& line = lines[i];
    const bool is_wide_enough =
        line.filled > 1 ? line.filled > first.filled || (!could_be_header && line.usual_columns > 1)
                        : line.names_whole_row && first.filled == 1;
    if (is_wide_enough && line.has_only_names && line.usual_columns > first.usual_columns) return i;
  }
  if (first.usual_columns > 0) return 0;
  // With columns of other names, a title is told by having one cell.
  const auto wide = std::ranges::find_if_not(lines, &Likeness::is_lone_cell);
  return wide != lines.end() && wide->filled > 1 && wide->has_only_names ? wide - lines.begin() : 0;
}

class TableRows final : public LineRows {
 public:
  TableRows(const fs::path& path, char usual_delimiter) : LineRows(path) {
    std::string delimiters = usual_delimiter + std::string(",;\t|");
    std::vector<RawRow> lines = look_ahead(most_lines_above_header + 1, filler);
    // Excel's way to name the delimiter.
    if (!lines.empty() && lines[0].text.starts_with("sep=") && lines[0].text.size() == 5) {
      delimiters = lines[0].text.back();
      lines.erase(lines.begin());
      next_line(filler);
    }
    if (lines.empty()) return;
    std::vector<Likeness> likenesses;
    likenesses.reserve(lines.size());
    for (const RawRow& line : lines) likenesses.emplace_back(line.text, delimiters);
    const size_t titles = find_header(std::move(likenesses));
    for (size_t i = 0; i <= titles; ++i) next_line(filler);
    const RawRow& header = lines[titles];
    if (titles > 0) {
      notice("{}: line {} is taken for a title, and line {} for the header", name(), lines[0].line,
             header.line);
    }
    delimiter_ = delimiter_of(header.text, delimiters);
    read_header(header);
  }

  std::optional<RawRow> next() override {
    const std::string blanks = std::string(" \t\x1A") + delimiter_;
    std::optional<RawRow> row = next_line(blanks);
    while (row && repeats_header(row->text)) row = next_line(blanks);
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
      // A table cannot tell empty from absent. Empty text is at least a row with nothing to learn.
      const bool is_absent = cells[i].empty() && to_lower(columns_[i].as_string()) != "text";
      entries.emplace_back(columns_[i],
                           is_absent ? Value::none() : Value::string(std::move(cells[i])));
    }
    return Value::dict(std::move(entries));
  }

 private:
  // As in files that were joined with cat. With one column, the header's word could be a row.
  bool repeats_header(std::string_view line) const {
    return columns_.size() > 1 && without_byte_order_mark(line) == header_text_;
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
    header_text_ = header.text;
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
  std::string header_text_;
};

}  // namespace

std::unique_ptr<RowFile> open_table_rows(const fs::path& path, char usual_delimiter) {
  return std::make_unique<TableRows>(path, usual_delimiter);
}

}  // namespace xlaunch
