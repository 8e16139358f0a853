#include "env/base/pasted_text.h"

#include <algorithm>

#include "env/base/text.h"

namespace xlaunch {

std::string unwrap_pasted(std::string text) {
  constexpr std::string_view fence = "```";
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  if (!trim(text).starts_with(fence)) return text;
  const size_t start = text.find(fence);
  text.erase(start, text.find('\n', start) - start);
  if (trim(text).ends_with(fence)) text.erase(text.rfind(fence));
  return text;
}

}  // namespace xlaunch
