#include "runtime/gguf/header.h"

#include <algorithm>
#include <ranges>

#include "env/base/error.h"
#include "runtime/tensors/slice.h"

namespace xlaunch::gguf {
namespace {

constexpr std::string_view opening{"GGUF\3\0\0\0", 8};
// The format's numbers for the types of values.
constexpr uint32_t count_code = 4;
constexpr uint32_t integer_code = 5;
constexpr uint32_t real_code = 6;
constexpr uint32_t truth_code = 7;
constexpr uint32_t text_code = 8;
constexpr uint32_t list_code = 9;

template <class Number>
void append_number(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_text(std::string& bytes, std::string_view text) {
  append_number<uint64_t>(bytes, text.size());
  bytes += text;
}

void begin_list(std::string& bytes, uint32_t code, uint64_t size) {
  append_number(bytes, code);
  append_number(bytes, size);
}

class HeaderReader {
 public:
  HeaderReader(std::string_view file, std::string_view name) : rest_(file), name_(name) {}

  size_t bytes_left() const { return rest_.size(); }

  void require(bool is_sound) const {
    if (!is_sound) refuse("{}: is damaged, or no GGUF file of xlaunch's; export it again", name_);
  }

  std::string_view take(uint64_t bytes) {
    require(bytes <= rest_.size());
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <class Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view text() { return take(number<uint64_t>()); }

  void skip_scalar(uint32_t code) {
    require(code >= count_code && code <= text_code);
    code == text_code ? text() : take(code == truth_code ? 1 : 4);
  }

  void skip_key_and_value() {
    text();
    const auto code = number<uint32_t>();
    if (code != list_code) return skip_scalar(code);
    const auto item_code = number<uint32_t>();
    for (auto items = number<uint64_t>(); items > 0; --items) skip_scalar(item_code);
  }

 private:
  std::string_view rest_;
  std::string_view name_;
};

}  // namespace

void Header::begin_value(std::string_view key, uint32_t type) {
  ++value_count_;
  append_text(values_, key);
  append_number(values_, type);
}

void Header::add_text(std::string_view key, std::string_view text) {
  begin_value(key, text_code);
  append_text(values_, text);
}

void Header::add_count(std::string_view key, int64_t count) {
  begin_value(key, count_code);
  append_number(values_, static_cast<uint32_t>(count));
}

void Header::add_real(std::string_view key, double value) {
  begin_value(key, real_code);
  append_number(values_, static_cast<float>(value));
}

void Header::add_truth(std::string_view key, bool value) {
  begin_value(key, truth_code);
  append_number(values_, value);
}

void Header::add_list(std::string_view key, const std::vector<std::string>& texts) {
  begin_value(key, list_code);
  begin_list(values_, text_code, texts.size());
  for (const std::string& text : texts) append_text(values_, text);
}

void Header::add_list(std::string_view key, const std::vector<float>& values) {
  begin_value(key, list_code);
  begin_list(values_, real_code, values.size());
  for (const float value : values) append_number(values_, value);
}

void Header::add_list(std::string_view key, const std::vector<int32_t>& values) {
  begin_value(key, list_code);
  begin_list(values_, integer_code, values.size());
  for (const int32_t value : values) append_number(values_, value);
}

// The format lists a tensor's sizes from the fastest.
void Header::add_tensor(std::string_view name, const Shape& shape, ElementType type) {
  ++tensor_count_;
  append_text(tensors_, name);
  append_number(tensors_, static_cast<uint32_t>(shape.size()));
  for (const int64_t size : shape | std::views::reverse) append_number(tensors_, size);
  append_number(tensors_, type);
  append_number(tensors_, next_offset_);
  next_offset_ += round_up(bytes_of(element_count(shape), type), alignment);
}

std::string Header::bytes() const {
  std::string all(opening);
  append_number(all, tensor_count_);
  append_number(all, value_count_);
  all += values_ + tensors_;
  all.resize(round_up(std::ssize(all), alignment));
  return all;
}

std::map<std::string, TensorPlace> find_tensors(std::string_view file, std::string_view name) {
  HeaderReader reader(file, name);
  reader.require(reader.take(opening.size()) == opening);
  auto tensors = reader.number<uint64_t>();
  for (auto values = reader.number<uint64_t>(); values > 0; --values) reader.skip_key_and_value();
  const int64_t size = std::ssize(file);
  std::map<std::string, TensorPlace> places;
  for (; tensors > 0; --tensors) {
    TensorPlace& place = places[std::string(reader.text())];
    for (auto dimensions = reader.number<uint32_t>(); dimensions > 0; --dimensions) {
      const auto length = reader.number<int64_t>();
      reader.require(length > 0 && length <= size / place.elements);
      place.elements *= length;
    }
    place.type = reader.number<ElementType>();
    place.offset = reader.number<int64_t>();
    using enum ElementType;
    reader.require(place.type == f32 || place.type == f16 || place.type == bf16 ||
                   place.type == q8_0);
  }
  const int64_t start = round_up(size - static_cast<int64_t>(reader.bytes_left()), alignment);
  for (auto& [tensor, place] : places) {
    reader.require(place.offset >= 0 &&
                   place.offset <= size - start - bytes_of(place.elements, place.type));
    place.offset += start;
  }
  return places;
}

}  // namespace xlaunch::gguf
