#pragma once

#include <string>

namespace xlaunch {

// Reads Parquet or Arrow. Prints the number of rows, or -1, and then each as a line of JSON. What
// it throws has the cause and a remedy, without the file's name.
void print_parquet_rows(const std::string& path);

}  // namespace xlaunch
