#include "launcher/cluster/ray_folder.h"

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"

namespace xlaunch {

void require_lasting(const fs::path& path, std::string_view setting) {
  if (path.empty()) return;
  constexpr std::string_view remedy = "give an absolute path on storage that the nodes share";
  std::error_code unreadable;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, unreadable), unreadable);
  if (real.string().find("/runtime_resources/working_dir_files/") != std::string::npos) {
    refuse("{} {} lies in Ray's temporary copy of the working directory, which Ray deletes; {}",
           setting, path.string(), remedy);
  }
  // Set by `xlaunch ray`, on a node where it had to start in a folder of Ray's choice.
  const auto missing = get_variable("XLAUNCH_MISSING_FOLDER");
  if (missing && path.is_relative()) {
    refuse("{} {} is relative to {}, which this node lacks; {}", setting, path.string(), *missing,
           remedy);
  }
}

void require_lasting_output(const Arguments& arguments) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    const std::string flag = word.substr(0, word.find('='));
    if (flag != "--output_dir" && flag != "--output-dir") continue;
    const bool has_next = index + 1 < arguments.size();
    const std::string value = flag != word ? word.substr(flag.size() + 1)
                              : has_next   ? arguments[index + 1]
                                           : "";
    // Such as s3://bucket/run.
    if (value.find("://") == std::string::npos) require_lasting(value, flag);
  }
}

}  // namespace xlaunch
