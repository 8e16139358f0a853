#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/value.h"

namespace xlaunch::jinja {

inline constexpr size_t source_limit_bytes = size_t{1} << 20;

struct Statement;

using Variables = std::vector<std::pair<std::string_view, Value>>;

// Bytes of the output.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendered {
  struct Iteration {
    const Value::Dict* item = nullptr;  // for comparing with the dicts that were passed in
    Span span;
  };

  std::string text;
  // What each {% generation %} block wrote, and each pass of a loop over dicts. Those inside a
  // macro or a {% set %} block are not listed, since their text may go anywhere.
  std::vector<Span> generations;
  std::vector<Iteration> iterations;
};

enum class Dialect {
  // As transformers sets Jinja up: trim_blocks, lstrip_blocks, and a last line break is dropped.
  chat,
  // All white space counts, and a name that is not defined is an error.
  exact,
};

// A Jinja template, run in a sandbox: it reads its variables and nothing else, and changes nothing.
// Errors are Refusals that begin "`name`:line:". Safe to share between threads.
class Template {
 public:
  Template(std::string_view source, std::string name, Dialect dialect = Dialect::chat);

  const std::string& name() const { return name_; }
  Rendered render(Variables variables) const;

 private:
  std::string name_;
  Dialect dialect_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace xlaunch::jinja
