#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "runtime/formats/byte_reader.h"

namespace xlaunch {

// Enough for about 100,000 tensors.
inline constexpr int64_t pickle_operations_limit = 4'000'000;

// What a Python pickle would build, as a graph that may have cycles. Where Python would import a
// name or call it, the graph only records that, so reading one runs nothing.
class Pickle {
 public:
  enum class Kind : uint8_t {
    other,       // None, a float
    integer,     // `number`; a boolean too
    text,        // `text`; bytes, and the bytes of an integer beyond 64 bits, too
    sequence,    // `items`: a list or a tuple
    dict,        // `items`: keys and values in turn
    global,      // `module` and `text`
    call,        // of the global `module` and `text` on `arguments`; `items` were then put into it
    persistent,  // something kept outside the pickle, which `arguments` describes
  };

  struct Object {
    Kind kind = Kind::other;
    int64_t number = 0;
    std::string_view text;
    std::string_view module;
    const Object* arguments = nullptr;
    std::vector<const Object*> items;
  };

  // Takes one pickle, of protocol 2 to 5, from `input`, to whose bytes it goes on referring.
  // Throws Malformed.
  explicit Pickle(ByteReader& input);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Object& root() const { return *root_; }
  const std::deque<Object>& objects() const { return objects_; }

 private:
  std::deque<Object> objects_;
  const Object* root_;
};

}  // namespace xlaunch
