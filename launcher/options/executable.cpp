#include "launcher/options/executable.h"

#include <unistd.h>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

bool is_executable(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable) && ::access(path.c_str(), X_OK) == 0;
}

std::optional<std::string> find_executable(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    return is_executable(name) ? std::optional(name) : std::nullopt;
  }
  for (const fs::path folder : split_list(get_variable("PATH").value_or("/bin:/usr/bin"), ':')) {
    if (is_executable(folder / name)) return (folder / name).string();
  }
  return std::nullopt;
}

std::string require_program(const std::string& name, std::string_view remedy) {
  if (auto path = find_executable(name)) return *path;
  refuse("found no {} in PATH; {}", name, remedy);
}

}  // namespace xlaunch
