#include "runtime/data/rows/text_stream.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {

void refuse_other_format(std::string_view start, const fs::path& path) {
  using namespace std::string_view_literals;
  struct Signature {
    std::string_view magic, what, remedy;
  };
  constexpr auto unpack = "unpack it first"sv;
  constexpr auto convert = "save it as JSON Lines"sv;
  constexpr std::array<Signature, 8> signatures{{
      {"\x1F\x8B", "compressed twice", unpack},
      {"7z\xBC\xAF", "a 7-Zip archive", unpack},
      {"ARROW1", "an Arrow file", "give it the extension .arrow"},
      {"\xFD\x37zXZ", "compressed with xz", unpack},
      {"PK\x03\x04", "a zip archive or a spreadsheet", convert},
      {"PAR1", "a Parquet file", "give it the extension .parquet"},
      {"\xFF\xFF\xFF\xFF", "an Arrow file", "give it the extension .arrow"},
      {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
  }};
  constexpr size_t tar_magic_at = 257;
  const std::string_view tar = start.substr(std::min(tar_magic_at, start.size()));
  if (tar.starts_with("ustar\0"sv) || tar.starts_with("ustar  \0"sv)) {
    refuse("{}: is a tar archive; {}", path.string(), unpack);
  }
  for (const auto& [magic, what, remedy] : signatures) {
    if (start.starts_with(magic)) refuse("{}: is {}; {}", path.string(), what, remedy);
  }
}

TextStream::TextStream(const fs::path& path) : bytes_(path), block_(bytes_.next_block()) {
  refuse_other_format(block_, path);
  refuse_binary(block_, path.native());
  block_ = without_byte_order_mark(block_);
}

double TextStream::fraction_read() const {
  const double of_block =
      block_.empty() ? 1 : static_cast<double>(at_) / static_cast<double>(block_.size());
  return std::lerp(fraction_before_block_, bytes_.fraction_read(), of_block);
}

void TextStream::refill() {
  fraction_before_block_ = bytes_.fraction_read();
  block_ = bytes_.next_block();
  at_ = 0;
}

}  // namespace xlaunch
