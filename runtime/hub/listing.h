#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/hub/http.h"

namespace xlaunch::hub {

inline constexpr size_t listing_limit_bytes = size_t{64} << 20;

// Requests a URL, and sets `body` to that of a good answer.
using AskForText = std::function<Response(const std::string& url, std::string& body)>;

// Adds the path of every file in a commit's tree to `paths`, page by page. Returns the last answer,
// which is good only if the list is whole.
Response list_tree(const std::string& tree_url, const AskForText& ask,
                   std::vector<std::string>& paths);

}  // namespace xlaunch::hub
