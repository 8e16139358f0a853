#include "runtime/data/rows/file_names.h"
#include "runtime/data/rows/row_file.h"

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

}  // namespace xlaunch
