#include "runtime/hub/login.h"

#include <unistd.h>

#include <boost/property_tree/ini_parser.hpp>
#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>
#include <sstream>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "runtime/hub/http.h"

namespace xlaunch::hub {
namespace {

using Tree = boost::property_tree::ptree;

constexpr int64_t renewal_margin_seconds = int64_t{24} * 3600;
constexpr size_t limit_bytes = 1 << 20;
// A refresh token is bound to the client that it was issued to, which is the `hf` command.
constexpr const char* hf_client_id = "26be6b09-91c5-47da-9861-d2d2bb7a7e36";

// A section for each login. Like huggingface_hub, takes a damaged file for an empty one.
Tree read_logins(const fs::path& file) {
  Tree logins;
  if (::access(file.c_str(), R_OK) != 0) return logins;
  std::istringstream text(read_file(file, limit_bytes));
  try {
    boost::property_tree::read_ini(text, logins);
  } catch (const boost::property_tree::ptree_error&) {
    return {};
  }
  return logins;
}

std::optional<int64_t> seconds_left(const Tree& login) {
  const auto end = login.get_optional<int64_t>("expires_at");
  return end ? std::optional(*end - std::time(nullptr)) : std::nullopt;
}

// Atomically, and never readable by others.
void write_secret(const fs::path& named, std::string_view content) {
  const fs::path path = fs::weakly_canonical(named);
  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(::mkstemp(draft.data()));
  if (file && ::write(file.get(), content.data(), content.size()) == std::ssize(content) &&
      ::fsync(file.get()) == 0 && ::rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const int code = errno;
  ::unlink(draft.c_str());
  errno = code;
  fail_with_errno("cannot write " + path.string());
}

bool is_token(const nlohmann::json& value) {
  const auto* text = value.get_ptr<const std::string*>();
  return text != nullptr && !text->empty() && is_plain_token(*text);
}

// The server's words are never quoted, since they could hold a token.
void renew(Tree& login, const HubSettings& settings) {
  const std::string form = fmt::format(
      "grant_type=refresh_token&refresh_token={}&client_id={}",
      escape_segment(login.get("refresh_token", "")),
      escape_segment(get_variable("HF_DEVICE_CODE_OAUTH_CLIENT_ID").value_or(hf_client_id)));
  std::string text;
  const Response response =
      HttpClient(settings.endpoint, "")
          .post(settings.endpoint + "/oauth/token", form, settings.metadata_timeout,
                [&](int64_t, std::string_view bytes) {
                  text += bytes;
                  if (text.size() > limit_bytes) fail("the answer is too long");
                });
  auto answer = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object() || !is_token(answer["access_token"])) fail("{}", response.describe());
  login.put("hf_token", answer["access_token"].get<std::string>());
  if (is_token(answer["refresh_token"])) {
    login.put("refresh_token", answer["refresh_token"].get<std::string>());
  }
  login.erase("expires_at");
  if (answer["expires_in"].is_number_integer()) {
    login.put("expires_at", std::time(nullptr) + answer["expires_in"].get<int32_t>());
  }
}

std::string token_in(const fs::path& file) {
  return std::string(trim(read_text(file, limit_bytes)));
}

// A refresh token may be good for one use, so the lock is huggingface_hub's own, and nothing is
// asked unless the answer can be stored.
std::string renew_and_store(const fs::path& file, const std::string& name, const std::string& old,
                            const HubSettings& settings) {
  if (::access(fs::absolute(file).parent_path().c_str(), W_OK) != 0) {
    fail("{} cannot be written", file.string());
  }
  const FileLock lock = FileLock::acquire(file.string() + ".lock");
  Tree logins = read_logins(file);
  const auto found = logins.find(name);
  if (found == logins.not_found()) return old;
  Tree& login = found->second;
  if (login.get("hf_token", "") == old) {
    renew(login, settings);
    std::ostringstream text;
    boost::property_tree::write_ini(text, logins);
    write_secret(file, text.view());
  }
  std::string token = login.get("hf_token", old);
  if (token_in(settings.token_file) == old) write_secret(settings.token_file, token);
  return token;
}

}  // namespace

std::string current_token(const HubSettings& settings) {
  if (settings.token_file.empty() || !settings.offline_because.empty()) return settings.token;
  const fs::path file = settings.token_file.parent_path() / "stored_tokens";
  for (const auto& [name, login] : read_logins(file)) {
    if (login.get("hf_token", "") != settings.token) continue;
    const auto left = seconds_left(login);
    if (!left || *left > renewal_margin_seconds || login.count("refresh_token") == 0) {
      return settings.token;
    }
    try {
      return renew_and_store(file, name, settings.token, settings);
    } catch (const std::exception& error) {
      notice("your login to the Hub {} and cannot be renewed ({}); run `hf auth login`",
             *left > 0 ? "ends within a day" : "has expired", error.what());
      return *left > 0 ? settings.token : "";
    }
  }
  // Another job may have renewed it since it was read, and holds the lock until both files agree.
  if (::access((file.string() + ".lock").c_str(), W_OK) != 0) return settings.token;
  const FileLock lock = FileLock::acquire(file.string() + ".lock");
  std::string token = token_in(settings.token_file);
  return is_plain_token(token) ? token : settings.token;
}

}  // namespace xlaunch::hub
