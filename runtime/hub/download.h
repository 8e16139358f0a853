#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"

namespace xlaunch::hub {

struct RemoteFile {
  std::string label;  // for people
  std::string url;
  // The SHA-256 of a large file, or the Git hash of a small one.
  std::string etag;
  std::optional<int64_t> bytes;
};

// Continues `target`.incomplete, shows progress, tries again after a break, and renames the file
// once its checksum is right.
void download(HttpClient& client, const HubSettings& settings, const RemoteFile& file,
              const std::filesystem::path& target);

std::string sha256_of(const std::filesystem::path& file);

// Waits after the `failures`-th failure in a row: ever longer, or as long as the server asks.
void back_off(const HubSettings& settings, const Response& response, int failures);

// The request may succeed later, and the server asks for no longer a wait than a job should make.
bool is_worth_repeating(const Response& response);

}  // namespace xlaunch::hub
