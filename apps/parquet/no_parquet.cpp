#include "apps/parquet/rows.h"
#include "env/base/error.h"

namespace xlaunch {

void print_parquet_rows(const std::string&) {
  refuse(
      "is a Parquet or Arrow file, and this xlaunch was built without libparquet; build it with "
      "that "
      "library, or save the data as JSON Lines");
}

}  // namespace xlaunch
