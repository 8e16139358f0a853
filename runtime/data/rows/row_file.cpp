#include "runtime/data/rows/row_file.h"

namespace xlaunch {

std::unique_ptr<RowFile> RowFile::open(const std::filesystem::path& path) {
  return open_json_rows(path);
}

}  // namespace xlaunch
