#include "runtime/data/files/glob.h"

#include <glob.h>

#include <algorithm>
#include <cerrno>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {
namespace {

using Paths = std::vector<fs::path>;

Paths expand_one_level(const std::string& pattern) {
  const auto stops_at = [](const char*, int code) { return code == EACCES ? 1 : 0; };
  glob_t matches{};
  Paths paths;
  const int code =
      ::glob(pattern.c_str(), GLOB_NOSORT | GLOB_BRACE | GLOB_TILDE, stops_at, &matches);
  if (code == 0) paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  ::globfree(&matches);
  if (code == GLOB_ABORTED) {
    refuse("{}: reaches a folder that you may not read; check its permissions", pattern);
  }
  return paths;
}

std::string escaped(std::string_view path) {
  std::string text;
  for (const char c : path) {
    if (std::string_view("*?[{\\~").find(c) != std::string_view::npos) text += '\\';
    text += c;
  }
  return text;
}

}  // namespace

Paths expand_glob(const std::string& pattern) {
  const size_t at = ("/" + pattern).find("/**/");
  if (at == std::string::npos) return expand_one_level(pattern);
  const std::string before = pattern.substr(0, at);
  Paths paths = expand_glob(before + pattern.substr(at + 3));
  for (const fs::path& match : expand_one_level(before + "*")) {
    if (std::error_code ignored; !fs::is_directory(match, ignored) || leads_back(match)) continue;
    std::ranges::move(expand_glob(escaped(match.native()) + "/" + pattern.substr(at)),
                      std::back_inserter(paths));
  }
  return paths;
}

bool leads_back(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_symlink(folder, ignored)) return false;
  const fs::path target = fs::canonical(folder, ignored);
  // Only the folders that the path spells count, which the working folder need not be.
  for (fs::path passed = folder.parent_path();; passed = passed.parent_path()) {
    const fs::path real = fs::canonical(passed.empty() ? "." : passed, ignored);
    if (std::ranges::mismatch(target, real).in1 == target.end()) return true;
    if (!passed.has_relative_path() || !passed.has_parent_path()) return false;
  }
}

}  // namespace xlaunch
