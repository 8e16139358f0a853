#include "runtime/data/rows/row_file.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/files/file_names.h"

namespace xlaunch {

std::unique_ptr<RowFile> RowFile::open(const std::filesystem::path& path) {
  switch (kind_of(path).format) {
    case Format::csv: return open_table_rows(path, ',');
    case Format::tsv: return open_table_rows(path, '\t');
    case Format::parquet: return open_parquet_rows(path);
    case Format::text: return open_text_rows(path);
    default: return open_json_rows(path);
  }
}

void require_row_within_limit(size_t bytes, std::string_view file, int64_t line) {
  if (bytes <= row_limit_bytes) return;
  refuse(
      "{}:{}: the row is larger than the limit of {}; split it, or close its quotes and brackets",
      file, line, format_bytes(row_limit_bytes));
}

}  // namespace xlaunch
