#include "tests/support/scratch.h"

#include <fcntl.h>

#include <cstdlib>
#include <string>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch::test {

Scratch::Scratch() {
  std::string name = fs::temp_directory_path() / "xlaunch-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail_with_errno("mkdtemp");
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Scratch::write(std::string_view name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  File::create(file, O_TRUNC).write(content);
  return file;
}

}  // namespace xlaunch::test
