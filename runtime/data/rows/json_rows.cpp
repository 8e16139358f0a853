// JSON Lines, a JSON array of rows, or indented objects one after another.

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/rows/row_file.h"
#include "runtime/data/rows/text_stream.h"
#include "runtime/text/json_value.h"

namespace xlaunch {
namespace {

// Finds where an object ends, without judging what is in it.
class ObjectScanner {
 public:
  explicit ObjectScanner(bool one_line) : one_line_(one_line) {}

  // How many of these bytes belong to the object.
  size_t scan(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); ++at) {
      const char c = bytes[at];
      if (c == '\n' && (one_line_ || in_string_)) return end_at(at);
      lines_ += c == '\n';
      if (escaped_) {
        escaped_ = false;
      } else if (in_string_) {
        escaped_ = c == '\\';
        in_string_ = c != '"';
      } else if (c == '"') {
        in_string_ = true;
      } else if (c == '{' || c == '[') {
        ++depth_;
      } else if ((c == '}' || c == ']') && --depth_ == 0) {
        return end_at(at + 1);
      }
    }
    return bytes.size();
  }

  bool ended() const { return ended_; }
  int64_t lines() const { return lines_; }

 private:
  size_t end_at(size_t at) {
    ended_ = true;
    return at;
  }

  bool one_line_;
  bool in_string_ = false;
  bool escaped_ = false;
  bool ended_ = false;
  int64_t depth_ = 0;
  int64_t lines_ = 0;
};

class JsonRows final : public RowFile {
 public:
  explicit JsonRows(const fs::path& path) : stream_(path), name_(path.string()) {
    in_array_ = skip_blanks() == '[';
    if (in_array_) stream_.consume(1);
    const std::string_view start = stream_.peek();
    one_line_ = !in_array_ && trim(start.substr(0, start.find_first_of("\r\n"))) != "{";
  }

  std::optional<RawRow> next() override {
    std::optional<char> first = skip_blanks();
    if (first == ',' && after_row_) first = skip_one();
    if (first == ']' && in_array_) {
      in_array_ = false;
      if (skip_one()) refuse("{}:{}: text follows the array of rows; remove it", name_, line_);
      return std::nullopt;
    }
    if (!first && in_array_) {
      refuse("{}:{}: the file ends before its array does; it may be truncated", name_, line_);
    }
    if (!first) return std::nullopt;
    // A line can be skipped, but elsewhere nobody knows where the next row begins.
    if (!one_line_) require_object(stream_.peek(), line_);
    after_row_ = true;
    return read_object();
  }

  double fraction_read() const override { return stream_.fraction_read(); }

  Value parse(const RawRow& row) const override {
    require_object(row.text, row.line);
    return parse_json_value(row.text, name_, row.line);
  }

 private:
  void require_object(std::string_view text, int64_t line) const {
    // Files that were joined with cat can have a byte-order mark before any row.
    if (without_byte_order_mark(text).starts_with('{')) return;
    refuse(R"({}:{}: {:?} is not a JSON object; each row must be one, as in {{"text": "..."}})",
           name_, line, text.substr(0, std::min<size_t>(text.find_first_of("\r\n"), 30)));
  }

  // The next byte that means something, which is not consumed.
  std::optional<char> skip_blanks() {
    constexpr std::string_view blanks = " \t\r\n\x1A";
    for (auto bytes = stream_.peek(); !bytes.empty(); bytes = stream_.peek()) {
      const size_t count = std::min(bytes.find_first_not_of(blanks), bytes.size());
      line_ += std::ranges::count(bytes.substr(0, count), '\n');
      stream_.consume(count);
      if (count < bytes.size()) return bytes[count];
    }
    return std::nullopt;
  }

  std::optional<char> skip_one() {
    stream_.consume(1);
    return skip_blanks();
  }

  RawRow read_object() {
    RawRow row{.line = line_};
    ObjectScanner scanner(one_line_);
    for (auto bytes = stream_.peek(); !bytes.empty(); bytes = stream_.peek()) {
      const size_t count = scanner.scan(bytes);
      require_row_within_limit(row.text.size() + count, name_, row.line);
      row.text += bytes.substr(0, count);
      stream_.consume(count);
      if (scanner.ended()) break;
    }
    line_ += scanner.lines();
    return row;
  }

  TextStream stream_;
  const std::string name_;
  int64_t line_ = 1;
  bool in_array_ = false;
  bool one_line_ = false;
  bool after_row_ = false;
};

}  // namespace

std::unique_ptr<RowFile> open_json_rows(const fs::path& path) {
  return std::make_unique<JsonRows>(path);
}

}  // namespace xlaunch
