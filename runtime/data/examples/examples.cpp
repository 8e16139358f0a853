#include "runtime/data/examples/examples.h"

#include "env/base/error.h"

namespace xlaunch {
namespace {

const ExamplesHeader& header_of(const MappedFile& file) {
  return *reinterpret_cast<const ExamplesHeader*>(file.bytes().data());
}

const char* token_at(const MappedFile& file, int64_t tokens_before) {
  return file.bytes().data() + sizeof(ExamplesHeader) + tokens_before * stored_bytes_per_token;
}

const ExampleEntry& entry_of(const MappedFile& file, int64_t row) {
  const ExamplesHeader& header = header_of(file);
  if (row < 0 || row >= header.examples) fail("there is no example {} of {}", row, header.examples);
  const auto& entry = reinterpret_cast<const ExampleEntry*>(token_at(file, header.tokens))[row];
  if (entry.length < 1 || entry.tokens_before < 0 ||
      entry.tokens_before > header.tokens - entry.length) {
    fail("example {} is damaged in the cache; delete the cache's examples folder", row);
  }
  return entry;
}

bool is_whole(const MappedFile& file) {
  const auto bytes = static_cast<int64_t>(file.bytes().size());
  if (bytes < int64_t{sizeof(ExamplesHeader)}) return false;
  const ExamplesHeader& header = header_of(file);
  return header.magic == ExamplesHeader::expected_magic &&
         header.version == ExamplesHeader::current_version && header.examples >= 0 &&
         header.examples <= header.tokens && header.tokens <= bytes &&
         bytes == int64_t{sizeof(ExamplesHeader)} + header.tokens * stored_bytes_per_token +
                      header.examples * int64_t{sizeof(ExampleEntry)};
}

}  // namespace

Examples::Examples(const std::filesystem::path& path) : file_(path) {
  if (!is_whole(file_)) {
    refuse("{}: is damaged or from another version of xlaunch; delete it", path.string());
  }
}

int64_t Examples::size() const {
  return header_of(file_).examples;
}

std::span<const int32_t> Examples::input_ids(int64_t row) const {
  const ExampleEntry& entry = entry_of(file_, row);
  return {reinterpret_cast<const int32_t*>(token_at(file_, entry.tokens_before)),
          static_cast<size_t>(entry.length)};
}

std::span<const int32_t> Examples::labels(int64_t row) const {
  const auto ids = input_ids(row);
  return {ids.data() + ids.size(), ids.size()};
}

Origin Examples::origin(int64_t row) const {
  return entry_of(file_, row).origin;
}

ExampleCounts Examples::counts() const {
  return header_of(file_).counts;
}

int64_t Examples::longest() const {
  return header_of(file_).longest;
}

int64_t Examples::total_tokens() const {
  return header_of(file_).tokens;
}

std::string Examples::fingerprint() const {
  const auto& digits = header_of(file_).fingerprint;
  return {digits.begin(), digits.end()};
}

}  // namespace xlaunch
