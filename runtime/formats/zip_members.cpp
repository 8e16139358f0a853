#include "runtime/formats/zip_members.h"

#include <algorithm>

#include "runtime/formats/byte_reader.h"

namespace xlaunch {
namespace {

constexpr uint64_t in_zip64_field = 0xFFFFFFFF;
constexpr uint64_t zip64_field_tag = 1;
constexpr size_t longest_end_record = 22 + 0xFFFF;  // with its comment
constexpr size_t zip64_locator_bytes = 20;

// Reads on from behind a record's signature.
ByteReader open_record(std::string_view archive, uint64_t offset, std::string_view signature) {
  ByteReader record(archive);
  if (record.skip(offset).take(signature.size()) != signature) {
    throw Malformed("its zip directory is damaged");
  }
  return record;
}

struct Directory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

Directory find_directory(std::string_view archive) {
  const size_t tail = archive.size() - std::min(archive.size(), longest_end_record);
  const size_t found = archive.substr(tail).rfind("PK\5\6");
  if (found == std::string_view::npos) throw Malformed("it is truncated");
  const size_t end = tail + found;

  if (end >= zip64_locator_bytes) {
    ByteReader locator(archive.substr(end - zip64_locator_bytes));
    if (locator.take(4) == "PK\6\7") {
      ByteReader record = open_record(archive, locator.skip(4).number(8), "PK\6\6");
      return {record.skip(28).number(8), record.skip(8).number(8)};
    }
  }
  ByteReader record(archive.substr(end));
  return {record.skip(10).number(2), record.skip(4).number(4)};
}

std::string_view find_zip64_field(ByteReader fields) {
  while (fields.rest().size() >= 4) {
    const uint64_t tag = fields.number(2);
    const std::string_view field = fields.take(fields.number(2));
    if (tag == zip64_field_tag) return field;
  }
  return {};
}

std::string_view content_at(std::string_view archive, uint64_t header_offset, uint64_t bytes) {
  ByteReader header = open_record(archive, header_offset, "PK\3\4");
  const uint64_t name_bytes = header.skip(22).number(2);
  const uint64_t extra_bytes = header.number(2);
  return header.skip(name_bytes + extra_bytes).take(bytes);
}

}  // namespace

std::map<std::string_view, std::string_view> zip_members(std::string_view archive) {
  std::map<std::string_view, std::string_view> members;
  for (auto [left, offset] = find_directory(archive); left > 0; --left) {
    ByteReader entry = open_record(archive, offset, "PK\1\2");
    if (entry.skip(6).number(2) != 0) throw Malformed("it is compressed, as torch.save never does");
    uint64_t stored_bytes = entry.skip(8).number(4);
    uint64_t bytes = entry.number(4);
    const uint64_t name_bytes = entry.number(2);
    const uint64_t extra_bytes = entry.number(2);
    const uint64_t comment_bytes = entry.number(2);
    uint64_t header_offset = entry.skip(8).number(4);
    const std::string_view name = entry.take(name_bytes);

    ByteReader wide(find_zip64_field(ByteReader(entry.take(extra_bytes))));
    for (uint64_t* field : {&bytes, &stored_bytes, &header_offset}) {
      if (*field == in_zip64_field) *field = wide.number(8);
    }
    members[name] = content_at(archive, header_offset, stored_bytes);
    offset = archive.size() - entry.skip(comment_bytes).rest().size();
  }
  return members;
}

}  // namespace xlaunch
