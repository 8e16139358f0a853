#include "runtime/hub/download.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "env/base/file.h"
#include "env/base/progress.h"
#include "env/base/text.h"

namespace xlaunch::hub {
namespace {

using namespace std::chrono_literals;

constexpr int most_failures_in_a_row = 6;
constexpr std::chrono::milliseconds longest_back_off = 60s;
// The Hub's quotas are reset every five minutes.
constexpr std::chrono::seconds longest_asked_wait = 15min;
constexpr int64_t announced_bytes = 16 << 20;

std::string checksum(const File& file, const EVP_MD* algorithm, std::string_view prefix) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(state.get(), algorithm) != 1) fail("OpenSSL cannot compute checksums");
  EVP_DigestUpdate(state.get(), prefix.data(), prefix.size());
  std::vector<char> block(256 << 10);
  for (int64_t at = 0, size = file.size(); at < size; at += std::ssize(block)) {
    const size_t bytes = std::min<size_t>(block.size(), size - at);
    file.read_at(at, block.data(), bytes);
    EVP_DigestUpdate(state.get(), block.data(), bytes);
  }
  std::vector<unsigned char> digest(EVP_MD_get_size(algorithm));
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// A mirror's etag of another form leaves only the size to check.
bool is_intact(const File& local, const RemoteFile& remote) {
  if (remote.bytes && local.size() != remote.bytes) return false;
  if (remote.etag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (remote.etag.size() == 64) return checksum(local, EVP_sha256(), "") == remote.etag;
  return remote.etag.size() != 40 ||
         checksum(local, EVP_sha1(), fmt::format("blob {}{}", local.size(), '\0')) == remote.etag;
}

void receive_rest(HttpClient& client, const HubSettings& settings, const RemoteFile& remote,
                  const File& local) {
  const auto total = static_cast<double>(remote.bytes.value_or(0));
  const std::string total_text = format_bytes(total);
  ProgressBar bar(fs::path(remote.label).filename(), total, static_cast<double>(local.size()));
  const auto store = [&](int64_t offset, std::string_view bytes) {
    const int64_t end = offset + std::ssize(bytes);
    if (remote.bytes && end > remote.bytes) {
      throw Unavailable("{}: the server sends more than the {} that it announced; check any proxy",
                        remote.label, total_text);
    }
    // By offset, so that nodes whose locks do not reach each other write the same file.
    local.write_at(offset, bytes.data(), bytes.size());
    const auto done = static_cast<double>(end);
    bar.update(done, fmt::format("{} of {}", format_bytes(done), total_text));
  };

  for (int failures = 0; !remote.bytes || local.size() < remote.bytes;) {
    const int64_t before = local.size();
    const Response response = client.get(remote.url, before, settings.stall_timeout, store);
    const bool succeeded = response.status == 200 || response.status == 206;
    if ((succeeded && response.failure.empty()) || response.status == 416) return;
    failures = local.size() > before ? 1 : failures + 1;
    if (!is_worth_repeating(response) || failures == most_failures_in_a_row) {
      throw Unavailable("{}: the download failed ({}); check the network, and run again to resume",
                        remote.label, response.describe());
    }
    bar.clear();
    notice("{}: {}; trying again from {}", remote.label, response.describe(),
           format_bytes(local.size()));
    back_off(settings, response, failures);
  }
}

}  // namespace

void download(HttpClient& client, const HubSettings& settings, const RemoteFile& file,
              const fs::path& target) {
  if (file.bytes >= announced_bytes) {
    notice("downloading {} ({})", file.label, format_bytes(*file.bytes));
  }
  const fs::path partial = target.string() + ".incomplete";
  // What an earlier run left may be the damaged part, so a second try starts from nothing.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const File local = File::create(partial, 0);
    receive_rest(client, settings, file, local);
    if (is_intact(local, file)) {
      local.sync();
      if (::rename(partial.c_str(), target.c_str()) == 0 || fs::exists(target)) return;
      fail_with_errno(fmt::format("cannot write {}", target.string()));
    }
    fs::remove(partial);
    if (attempt == 0) notice("{}: the checksum is wrong; downloading it again", file.label);
  }
  throw Unavailable("{}: the checksum was wrong twice; check any proxy or mirror on the way",
                    file.label);
}

std::string sha256_of(const fs::path& file) {
  return checksum(File::open(file), EVP_sha256(), "");
}

void back_off(const HubSettings& settings, const Response& response, int failures) {
  const std::chrono::seconds asked = response.asked_wait();
  if (asked > 0s) {
    notice("the Hub asks for a pause ({}); waiting {}", response.describe(),
           format_duration(asked));
  }
  std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(
      std::min(settings.first_back_off * (1 << (failures - 1)), longest_back_off), asked));
}

bool is_worth_repeating(const Response& response) {
  return response.is_transient() && response.asked_wait() <= longest_asked_wait;
}

}  // namespace xlaunch::hub
