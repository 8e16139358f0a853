#include "runtime/hub/listing.h"

#include <nlohmann/json.hpp>
#include <set>

#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch::hub {
namespace {

// Of a header such as: <https://host/path?cursor=a>; rel="next", <...>; rel="last"
std::string next_link(const Response& response) {
  const std::string header = response.header("link");
  for (const std::string_view link : pieces(header, '<')) {
    const size_t end = link.find('>');
    if (end == std::string_view::npos) continue;
    std::string parameters = to_lower(link.substr(end));
    std::erase_if(parameters, [](char c) { return c == '"' || c == ' '; });
    if (parameters.find("rel=next") != std::string::npos) return std::string(link.substr(0, end));
  }
  return "";
}

}  // namespace

Response list_tree(const std::string& tree_url, const AskForText& ask,
                   std::vector<std::string>& paths) {
  std::set<std::string> asked;
  size_t bytes = 0;
  for (std::string query = "?recursive=true&expand=false"; asked.insert(query).second;) {
    std::string body;
    Response response = ask(tree_url + query, body);
    if (!response.failure.empty() || response.status != 200) return response;
    auto page = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
    if (!page.is_array()) return {.failure = "its list of files is malformed"};
    for (auto& entry : page) {
      if (!entry.is_object() || !entry["path"].is_string()) {
        return {.failure = "its list of files is malformed"};
      }
      if (entry["type"] == "file") bytes += paths.emplace_back(entry["path"]).size();
    }
    if (bytes > listing_limit_bytes / 2) return {.failure = "its list of files is too long"};
    const std::string next = next_link(response);
    if (next.empty()) return response;
    // A mirror may pass on the Hub's own address, so only the query is taken from it.
    query = next.substr(std::min(next.find('?'), next.size()));
  }
  return {.failure = "the pages of its list of files never end"};
}

}  // namespace xlaunch::hub
