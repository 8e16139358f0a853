#include "runtime/hub/upload.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/progress.h"
#include "runtime/hub/download.h"
#include "runtime/hub/login.h"
#include "runtime/hub/repo_cache.h"

namespace xlaunch::hub {
namespace {

constexpr int most_tries = 6;
// The Hub may think for a while before it answers a commit.
constexpr std::chrono::milliseconds upload_patience{120'000};
constexpr const char* lfs_type = "application/vnd.git-lfs+json";

bool has_succeeded(const Response& response) {
  return response.failure.empty() && response.status / 100 == 2;
}

Response call_with_retries(HttpClient& client, const HubSettings& settings, const ApiCall& call,
                           std::string& answer) {
  for (int tries = 1;; ++tries) {
    Response response = client.call(call, answer);
    if (tries == most_tries || !is_worth_repeating(response)) return response;
    back_off(settings, response, tries);
  }
}

std::string token_to_write_with(const HubSettings& settings) {
  if (!settings.offline_because.empty()) {
    refuse("{} forbids the upload to the Hub; unset it to upload", settings.offline_because);
  }
  std::string token = current_token(settings);
  if (token.empty()) {
    refuse(
        "the upload to the Hub needs a token that may write; run `hf auth login`, or set HF_TOKEN");
  }
  return token;
}

}  // namespace

Destination::Destination(std::string id, std::string branch, bool is_private,
                         HubSettings settings) try
    : id_(std::move(id)),
      branch_(branch.empty() ? "main" : std::move(branch)),
      settings_(std::move(settings)),
      client_(settings_.endpoint, token_to_write_with(settings_)),
      storage_(settings_.endpoint, "") {
  if (!is_repo_id(id_)) {
    refuse("{:?} is no name for a repository; give --hub_model_id OWNER/NAME", id_);
  }
  Json answer;
  if (id_.find('/') == std::string::npos) {
    require(exchange({.url = settings_.endpoint + "/api/whoami-v2"}, answer), answer, "log in");
    id_ = fmt::format("{}/{}", answer.at("name").get<std::string>(), id_);
  }
  make_repository(is_private);
  require(exchange({.url = api("auth-check/write")}, answer), answer, "write");
  require(exchange({.url = api("revision/main")}, answer), answer, "read");
  is_private_ = answer.value("private", false);
  if (is_private && !is_private_) {
    refuse(
        "{} is public; give --hub_private_repo false to publish the result, or another "
        "--hub_model_id",
        page());
  }
  if (branch_ == "main") return;
  const Response made = post(api("branch/" + escape_segment(branch_)), Json::object(), answer);
  if (made.status != 409) require(made, answer, "make the branch");
} catch (const Json::exception& error) {
  refuse("the Hub's answer is malformed ({}); check HF_ENDPOINT", error.what());
}

std::string Destination::page() const {
  return fmt::format("{}/{}{}", origin_of(settings_.endpoint), id_,
                     branch_ == "main" ? "" : "/tree/" + escape_segment(branch_));
}

std::string Destination::api(std::string_view path) const {
  return fmt::format("{}/api/models/{}/{}", settings_.endpoint, id_, path);
}

Response Destination::exchange(const ApiCall& call, Json& answer) {
  std::string text;
  Response response = call_with_retries(client_, settings_, call, text);
  answer = Json::accept(text) ? parse_json(text, "the Hub's answer") : Json();
  return response;
}

Response Destination::post(const std::string& url, const Json& body, Json& answer,
                           const char* type) {
  const std::string text = body.is_string() ? body.get<std::string>() : body.dump();
  const char* accepted = type == lfs_type ? lfs_type : "application/json";
  return exchange({"POST",
                   url,
                   text,
                   {fmt::format("Content-Type: {}", type), fmt::format("Accept: {}", accepted)},
                   upload_patience},
                  answer);
}

void Destination::require(const Response& response, const Json& answer,
                          std::string_view action) const {
  if (has_succeeded(response)) return;
  const bool has_reason = answer.contains("error") && answer["error"].is_string();
  const std::string reason =
      has_reason ? answer["error"].get<std::string>() : response.header("x-error-message");
  const bool is_denied = response.status == 401 || response.status == 403 || response.status == 404;
  refuse("{}: cannot {} ({}{}{:.200}); {}", id_, action, response.describe(),
         reason.empty() ? "" : ": ", reason,
         is_denied ? "use a token that may write there, or another --hub_model_id"
                   : "try again later");
}

// A token may write to a repository that it could not have made.
void Destination::make_repository(bool is_private) {
  const size_t slash = id_.find('/');
  Json answer;
  const Response made = post(settings_.endpoint + "/api/repos/create",
                             {{"name", id_.substr(slash + 1)},
                              {"organization", id_.substr(0, slash)},
                              {"type", "model"},
                              {"visibility", is_private ? "private" : "public"}},
                             answer);
  if (made.status == 409) return;
  Json described;
  const bool is_denied = made.status == 401 || made.status == 403;
  if (is_denied && has_succeeded(exchange({.url = api("revision/main")}, described))) return;
  require(made, answer, "make the repository");
}

Json Destination::describe_branch() {
  Json answer;
  require(exchange({.url = api("revision/" + escape_segment(branch_))}, answer), answer, "read");
  return answer;
}

void Destination::send_content(const fs::path& file, const Json& action, const std::string& hash) {
  const MappedFile mapped(file);
  const std::string_view content = mapped.bytes();
  ProgressBar bar(file.filename(), static_cast<double>(content.size()));
  const auto put = [&](const std::string& url, size_t first, size_t bytes) {
    std::string ignored;
    const Response response = call_with_retries(
        storage_, settings_,
        {"PUT", url, content.substr(first, bytes), {"Content-Type:"}, upload_patience}, ignored);
    require(response, {}, "upload " + file.filename().string());
    bar.update(static_cast<double>(std::min(first + bytes, content.size())), "uploading");
    return response.header("etag");
  };
  const Json parts = action.value("header", Json::object());
  if (!parts.contains("chunk_size")) {
    put(action.at("href"), 0, content.size());
    return;
  }
  // The other keys are the numbers of the parts, perhaps with zeros in front.
  std::map<int64_t, std::string> addresses;
  for (const auto& [key, url] : parts.items()) {
    int64_t number = 0;
    const char* const end = key.data() + key.size();
    if (std::from_chars(key.data(), end, number).ptr == end) addresses[number] = url;
  }
  const Json& size = parts["chunk_size"];
  const size_t part_bytes =
      size.is_string() ? std::stoull(size.get<std::string>()) : size.get<size_t>();
  if (part_bytes == 0 || addresses.size() != (content.size() + part_bytes - 1) / part_bytes) {
    refuse("{}: the Hub's parts do not cover {}; try again later", id_, file.string());
  }
  Json done{{"oid", hash}, {"parts", Json::array()}};
  for (const auto& [number, url] : addresses) {
    const size_t index = done["parts"].size();
    done["parts"].push_back(
        {{"partNumber", index + 1}, {"etag", put(url, index * part_bytes, part_bytes)}});
  }
  Json answer;
  require(post(action.at("href"), done, answer, lfs_type), answer, "finish the upload");
}

Json Destination::upload_large_file(const fs::path& file, const std::string& name) {
  const std::string hash = sha256_of(file);
  const Json object{{"oid", hash}, {"size", fs::file_size(file)}};
  Json answer;
  require(post(fmt::format("{}/{}.git/info/lfs/objects/batch", settings_.endpoint, id_),
               {{"operation", "upload"},
                {"transfers", Json::array({"basic", "multipart"})},
                {"objects", Json::array({object})},
                {"hash_algo", "sha256"},
                {"ref", {{"name", branch_}}}},
               answer, lfs_type),
          answer, "upload " + name);
  const Json verdict = answer.at("objects").at(0);
  if (verdict.contains("error")) {
    refuse("{}: the Hub does not take {} ({:.200}); mend that, and try again", id_, name,
           verdict["error"].value("message", ""));
  }
  const Json actions = verdict.value("actions", Json());
  if (actions.contains("upload")) send_content(file, actions["upload"], hash);
  if (actions.contains("verify")) {
    require(post(actions["verify"].at("href"), object, answer), answer, "verify " + name);
  }
  return {{"key", "lfsFile"},
          {"value", {{"path", name}, {"algo", "sha256"}, {"oid", hash}, {"size", object["size"]}}}};
}

void Destination::commit(const std::map<std::string, fs::path>& paths,
                         const std::function<bool(const std::string&)>& is_stale,
                         const std::string& summary) try {
  constexpr size_t sample_bytes = 512;
  Json files = Json::array();
  for (const auto& [name, path] : paths) {
    const MappedFile file(path);
    files.push_back({{"path", name},
                     {"sample", to_base64(file.bytes().substr(0, sample_bytes))},
                     {"size", file.bytes().size()}});
  }
  Json answer;
  const std::string branch = escape_segment(branch_);
  require(post(api("preupload/" + branch), {{"files", files}}, answer), answer, "write");
  std::map<std::string, std::string> modes;
  for (const Json& file : answer.at("files")) modes[file.at("path")] = file.at("uploadMode");

  std::string lines =
      Json{{"key", "header"}, {"value", {{"summary", summary}, {"description", ""}}}}.dump() + "\n";
  for (const auto& [name, path] : paths) {
    if (modes[name] == "lfs" && !fs::is_empty(path)) {
      lines += upload_large_file(path, name).dump() + "\n";
      continue;
    }
    if (modes[name] != "lfs" && modes[name] != "regular") {
      refuse("{}: takes {} only by {:?}, which is not implemented; use `hf upload`", id_, name,
             modes[name]);
    }
    const std::string content = to_base64(MappedFile(path).bytes());
    lines += Json{{"key", "file"},
                  {"value", {{"content", content}, {"path", name}, {"encoding", "base64"}}}}
                 .dump() +
             "\n";
  }
  for (const Json& sibling : describe_branch().value("siblings", Json::array())) {
    const std::string name = sibling.at("rfilename");
    if (paths.contains(name) || !is_stale(name)) continue;
    lines += Json{{"key", "deletedFile"}, {"value", {{"path", name}}}}.dump() + "\n";
  }
  require(post(api("commit/" + branch), lines, answer, "application/x-ndjson"), answer, "commit");
} catch (const Json::exception& error) {
  refuse("the Hub's answer is malformed ({}); check HF_ENDPOINT", error.what());
}

}  // namespace xlaunch::hub
