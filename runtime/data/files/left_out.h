#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

// The files that lie among a job's data and are not read, so that the user learns of each.
class LeftOut {
 public:
  void add(std::string why, std::string name) { names_[std::move(why)].push_back(std::move(name)); }
  // Prints a line for each reason. `place` is the path or the data set that the job names.
  void announce(std::string_view place) const;

 private:
  std::map<std::string, std::vector<std::string>> names_;
};

}  // namespace xlaunch
