#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace xlaunch {

// Markup. The only way to make any is from a literal, into which text goes escaped, so that no
// name or line of a log can become part of the page.
class Html {
 public:
  template <class T>
  using Safe = std::conditional_t<std::is_arithmetic_v<T>, T, std::string>;

  Html() = default;
  template <class... Args>
  explicit Html(fmt::format_string<Safe<Args>...> markup, const Args&... args) {
    add<Args...>(markup, args...);
  }

  template <class... Args>
  Html& add(fmt::format_string<Safe<Args>...> markup, const Args&... args) {
    markup_ += fmt::format(markup, made_safe(args)...);
    return *this;
  }

  const std::string& markup() const { return markup_; }
  bool empty() const { return markup_.empty(); }

 private:
  template <class T>
  static Safe<T> made_safe(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else if constexpr (std::is_same_v<T, Html>) {
      return value.markup_;
    } else {
      return escaped(value);
    }
  }
  static std::string escaped(std::string_view text);

  std::string markup_;
};

// A whole document, which loads nothing and runs no script.
std::string page(std::string_view title, const Html& body);

}  // namespace xlaunch
