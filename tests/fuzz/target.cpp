#include "tests/fuzz/target.h"

#include <cstdlib>

#include "env/base/error.h"
#include "tests/support/scratch.h"

namespace xlaunch::test {

void check(bool holds, const char* promise) {
  if (holds) return;
  notice("it does not hold that {}", promise);
  std::abort();
}

std::filesystem::path write_input(std::string_view name, std::string_view content) {
  static const Scratch scratch;
  return scratch.write(name, content);
}

}  // namespace xlaunch::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    xlaunch::test::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const xlaunch::Refusal& refusal) {
    xlaunch::test::check(*refusal.what() != '\0', "a refusal has a message");
  }
  return 0;
}
