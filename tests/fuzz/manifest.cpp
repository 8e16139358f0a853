// The input is a checkpoint's manifest.json, which gets the right checksum.

#include "runtime/formats/manifest.h"

#include "runtime/formats/digest.h"
#include "tests/fuzz/target.h"

namespace xlaunch::test {

void fuzz(std::string_view input) {
  write_input("manifest.xxh3", Digest().append(input).checksum());
  const Manifest manifest = Manifest::read(write_input("manifest.json", input).parent_path());

  for (const TypedTensor& typed : manifest.tensors) {
    check(element_count(typed.tensor.shape) > 0, "a tensor has elements");
  }
  for (const ManifestFile& file : manifest.files) {
    check(std::filesystem::path(file.name).filename() == file.name, "a file is in the folder");
    const std::string text = file.serialize();
    check(ManifestFile::parse(text).serialize() == text, "an entry is written as it was read");
    for (const Slice& slice : file.slices) {
      if (slice.count == 0) continue;
      const int64_t last = slice.count - 1;
      check(slice.count_before(slice.position(last)) == last, "a slice's positions are in order");
    }
  }
}

}  // namespace xlaunch::test
