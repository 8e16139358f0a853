// An event file is a series of TFRecords, each holding an Event of TensorBoard's event.proto. The
// few fields that scalars need are encoded here, which spares every build the protobuf library.

#include "runtime/telemetry/tensorboard.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <cstdlib>

#include "env/base/error.h"
#include "env/machine/machine.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {

namespace {

constexpr std::string_view name_prefix = "events.out.tfevents.";
constexpr std::string_view name_suffix = ".xlaunch";

namespace event {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;
}
constexpr int summary_value = 1, value_tag = 1, value_number = 2;
constexpr int session_status = 1, session_start = 1;

template <class Word>
std::string little_endian(Word word) {
  std::string bytes;
  for (size_t i = 0; i < sizeof word; ++i) bytes += static_cast<char>(word >> (8 * i));
  return bytes;
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field's key ends with the wire type of its value.
std::string integer_field(int number, int64_t value) {
  return varint(number << 3) + varint(value);
}

std::string double_field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(std::bit_cast<uint64_t>(value));
}

std::string bytes_field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(std::bit_cast<uint32_t>(value));
}

// The bytes and their CRC-32C, rotated and offset as TFRecord has it.
std::string checked(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian(std::rotr(uint32_t{crc.checksum()}, 15) + 0xa282ead8U);
}

std::string record(int64_t step, const std::string& content) {
  const std::string message = double_field(event::wall_time, seconds_since_epoch()) +
                              integer_field(event::step, step) + content;
  return checked(little_endian(uint64_t{message.size()})) + checked(message);
}

// TensorBoard reads a folder's files in the order of their names, so a new one must come last even
// within one second, or on a node whose clock is behind.
File create_next(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    refuse("cannot create {}: {}; choose another --logging_dir", folder.string(), error.message());
  }
  auto seconds = static_cast<long long>(seconds_since_epoch());
  for (const fs::path& earlier : event_files_in(folder)) {
    const std::string rest = earlier.filename().string().substr(name_prefix.size(), 18);
    seconds = std::max(seconds, std::strtoll(rest.c_str(), nullptr, 10) + 1);
  }
  std::string host = host_name();
  std::ranges::replace(host, '/', '_');
  return File::create(
      folder / fmt::format("{}{:010}.{}{}", name_prefix, seconds, host, name_suffix), O_APPEND);
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(create_next(folder)) {
  file_.write(record(0, bytes_field(event::file_version, "brain.Event:2")) +
              record(first_step, bytes_field(event::session_log,
                                             integer_field(session_status, session_start))));
}

void EventFile::write(int64_t step, const Scalars& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += bytes_field(summary_value, bytes_field(value_tag, tag) +
                                              float_field(value_number, static_cast<float>(value)));
  }
  append_record(file_, record(step, bytes_field(event::summary, summary)));
}

std::vector<fs::path> event_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(name_prefix) && name.ends_with(name_suffix)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace xlaunch
