#include "env/base/message.h"

#include <boost/hash2/sha2.hpp>
#include <utility>

namespace xlaunch {
namespace {

constexpr size_t length_bytes = 4;
constexpr size_t most_fields = 8;
constexpr size_t signature_bytes = 64;

void append_length(std::string& bytes, size_t length) {
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
}

size_t read_length(std::string_view bytes) {
  size_t length = 0;
  for (const unsigned char byte : bytes.substr(0, length_bytes)) length = length << 8 | byte;
  return length;
}

boost::hash2::digest<32> hmac(std::string_view token, const Message& message) {
  boost::hash2::hmac_sha2_256 mac(reinterpret_cast<const unsigned char*>(token.data()),
                                  token.size());
  const Bytes bytes = encode(message);
  mac.update(bytes->data(), bytes->size());
  return mac.result();
}

// The SIV construction: HMAC in counter mode, with the plain text's signature as its nonce.
std::string mask(std::string_view token, const std::string& signature, std::string text) {
  boost::hash2::digest<32> pad;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at % pad.size() == 0) pad = hmac(token, {"mask", signature, std::to_string(at)});
    text[at] = static_cast<char>(text[at] ^ pad[at % pad.size()]);
  }
  return text;
}

}  // namespace

Bytes encode(const Message& message) {
  size_t length = 0;
  for (const std::string& field : message) length += length_bytes + field.size();
  std::string bytes;
  bytes.reserve(length_bytes + length);
  append_length(bytes, length);
  for (const std::string& field : message) {
    append_length(bytes, field.size());
    bytes += field;
  }
  return std::make_shared<const std::string>(std::move(bytes));
}

void Decoder::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(used_, 0));
  if (buffer_.empty()) buffer_.shrink_to_fit();
  if (!broken_) buffer_ += bytes;
}

std::optional<Message> Decoder::next(size_t limit_bytes) {
  std::string_view rest = std::string_view(buffer_).substr(used_);
  if (broken_ || rest.size() < length_bytes) return std::nullopt;
  const size_t length = read_length(rest);
  broken_ = length == 0 || length > limit_bytes;
  if (broken_ || rest.size() < length_bytes + length) return std::nullopt;
  used_ += length_bytes + length;

  Message message;
  for (rest = rest.substr(length_bytes, length); !rest.empty();) {
    const size_t size = read_length(rest);
    broken_ = length_bytes + size > rest.size() || message.size() == most_fields;
    if (broken_) return std::nullopt;
    message.emplace_back(rest.substr(length_bytes, size));
    rest.remove_prefix(length_bytes + size);
  }
  return message;
}

std::string sign(std::string_view token, const Message& message) {
  return to_string(hmac(token, message));
}

bool is_same_signature(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  unsigned difference = 0;
  for (size_t index = 0; index < a.size(); ++index) difference |= a[index] ^ b[index];
  return difference == 0;
}

std::string seal(std::string_view token, const std::string& place, const std::string& value) {
  const std::string signature = sign(token, {"seal", place, value});
  return signature + mask(token, signature, value);
}

std::optional<std::string> unseal(std::string_view token, const std::string& place,
                                  std::string_view sealed) {
  const std::string signature(sealed.substr(0, signature_bytes));
  std::string value = mask(token, signature, std::string(sealed.substr(signature.size())));
  if (!is_same_signature(signature, sign(token, {"seal", place, value}))) return std::nullopt;
  return value;
}

}  // namespace xlaunch
