#include "runtime/data/rows/row_file.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

void require_row_within_limit(size_t bytes, std::string_view file, int64_t line) {
  if (bytes <= row_limit_bytes) return;
  refuse(
      "{}:{}: the row is larger than the limit of {}; split it, or close its quotes and brackets",
      file, line, format_bytes(row_limit_bytes));
}

void require_utf8(std::string_view text, std::string_view file, int64_t first_line) {
  const auto at = find_invalid_utf8(text);
  if (!at) return;
  refuse("{}:{}: byte 0x{:02X} is not UTF-8; save the file as UTF-8", file,
         first_line + std::ranges::count(text.substr(0, *at), '\n'),
         static_cast<unsigned char>(text[*at]));
}

}  // namespace xlaunch
