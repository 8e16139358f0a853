// Stands in for libFuzzer in the ordinary build: runs a target once on each file of a folder.

#include "env/base/error.h"
#include "env/base/file.h"
#include "tests/fuzz/target.h"

int main(int argc, char** argv) {
  using namespace xlaunch;
  return run_main([&] {
    if (argc != 2) refuse("name a folder of inputs");
    int inputs = 0;
    for (const fs::path& file : fs::directory_iterator(argv[1])) {
      notice("{}", file.string());
      const std::string input = read_file(file, size_t{1} << 20);
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
      ++inputs;
    }
    return inputs > 0 ? 0 : 1;
  });
}
