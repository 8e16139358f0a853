#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/files/file_names.h"

namespace xlaunch {

struct SplitRequest {
  std::string config;   // empty for the default
  std::string split;    // or several: "train+validation"
  std::string setting;  // that names the split
};

// The paths of a split's data files in a data set that the Hub describes with `listing`, chosen as
// the datasets library does: by its card's configs, else by their names. Refusals omit its name.
// Data files that fall into no split, or are of another format than the split, go to `left_out`.
std::vector<std::string> files_of_split(std::string_view listing, const SplitRequest& request,
                                        LeftOut& left_out);

}  // namespace xlaunch
