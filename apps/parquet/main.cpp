// Streams Parquet files to the prepare step, whose side is runtime/data/rows/parquet_rows.cpp.

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "apps/parquet/rows.h"
#include "env/base/error.h"

int main(int argc, char** argv) {
  using namespace xlaunch;
  return run_main([&] {
    if (argc != 2 || std::string_view(argv[1]) != "-") {
      refuse("xlaunch-parquet is a part of xlaunch; use xlaunch preview");
    }
    for (std::string path; std::getline(std::cin, path, '\0');) {
      try {
        print_parquet_rows(path);
        fmt::print("\n");
      } catch (const std::exception& error) {
        std::string cause = error.what();
        std::ranges::replace(cause, '\n', ' ');
        fmt::print("!{}\n", cause);
      }
      if (std::fflush(stdout) != 0) return 1;
    }
    return 0;
  });
}
