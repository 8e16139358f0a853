#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "env/base/json.h"
#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"

namespace xlaunch::hub {

// A model's repository that the user may write to. Every method refuses with the Hub's own reason.
class Destination {
 public:
  // Makes the repository and the branch if need be. An `id` without an owner is the user's own.
  // Refuses a public repository if a private one is wanted.
  Destination(std::string id, std::string branch, bool is_private, HubSettings settings);

  std::string page() const;
  bool is_private() const { return is_private_; }

  // Makes one commit of these files, given by their names there, which also deletes those others
  // for which `is_stale` holds. A large file that has arrived before, in any attempt, is not sent
  // again.
  void commit(const std::map<std::string, std::filesystem::path>& paths,
              const std::function<bool(const std::string&)>& is_stale, const std::string& summary);

 private:
  // With retries. The answer is null unless it is JSON.
  Response exchange(const ApiCall& call, Json& answer);
  Response post(const std::string& url, const Json& body, Json& answer,
                const char* type = "application/json");
  void require(const Response& response, const Json& answer, std::string_view action) const;
  std::string api(std::string_view path) const;

  void make_repository(bool is_private);
  Json describe_branch();
  // Returns the line of a commit that names the file.
  Json upload_large_file(const std::filesystem::path& file, const std::string& name);
  void send_content(const std::filesystem::path& file, const Json& action, const std::string& hash);

  std::string id_;
  std::string branch_;
  HubSettings settings_;
  bool is_private_ = false;
  HttpClient client_;
  // For the addresses that the Hub has signed, which must not get the token.
  HttpClient storage_;
};

}  // namespace xlaunch::hub
