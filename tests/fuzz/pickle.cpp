// The input is a pytorch_model.bin, in either of torch.save's formats.

#include "runtime/formats/pickled_weights.h"
#include "tests/fuzz/stored_tensors.h"

namespace xlaunch::test {

void fuzz(std::string_view input) {
  static const std::filesystem::path file = write_input("pytorch_model.bin", "");
  const StoredTensors tensors = find_pickled_tensors(input, file);
  if (tensors.empty()) return;
  write_input(file.filename().string(), input);
  check_readable(tensors, input.size());
}

}  // namespace xlaunch::test
