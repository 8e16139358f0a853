#pragma once

#include <string>

namespace xlaunch {

// A config as it was copied from a page or a chat, without the Markdown fence around it and with
// the line ends of an old Mac made usual. Its lines keep their numbers.
std::string unwrap_pasted(std::string text);

}  // namespace xlaunch
