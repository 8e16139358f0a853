#include "env/worker/job_token.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/message.h"
#include "env/base/text.h"
#include "env/worker/heartbeat_file.h"

namespace xlaunch {
namespace {

constexpr size_t token_limit_bytes = 4096;
constexpr const char* worker_key_file = "worker_key";

[[noreturn]] void refuse_home(std::string_view problem) {
  refuse(
      "cannot keep a job token in the home folder: {}; give every node the same secret in {} or "
      "--job_token_file, or on a network that you trust add --open_to_anyone",
      problem, job_token_variable);
}

[[noreturn]] void refuse_home(const fs::path& path, int error_code) {
  refuse_home(fmt::format("{}: {}", path.string(), std::strerror(error_code)));
}

fs::path home_folder() {
  if (const auto home = get_variable("HOME")) return *home;
  const passwd* user = ::getpwuid(::geteuid());
  if (user == nullptr) refuse_home("HOME is not set");
  return user->pw_dir;
}

// False, with errno set, on failure.
bool write_private_file(const fs::path& path, std::string_view text) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  return file && ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
         ::fsync(file.get()) == 0;
}

// Writes a draft and links it into place, so that the file appears whole and, of processes that
// race, the first wins. link(2) is atomic over NFS too.
void make_token_file(const fs::path& path) {
  const fs::path folder = path.parent_path();
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) refuse_home(folder, errno);
  const std::string draft = fmt::format("{}.{:.16}.tmp", path.string(), random_secret());
  const bool is_there =
      write_private_file(draft, random_secret() + "\n") &&
      (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
       // For a file system without hard links.
       ::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ||
       errno == EEXIST);
  const int code = errno;
  ::unlink(draft.c_str());
  if (!is_there) refuse_home(path, code);
}

}  // namespace

std::string random_secret() {
  // The default source asks the CPU what it can do, which takes milliseconds in a virtual machine.
  std::random_device random("/dev/urandom");
  std::string secret;
  while (secret.size() < 64) secret += fmt::format("{:08x}", random());
  return secret;
}

std::optional<std::string> token_in_variable() {
  const char* value = std::getenv(job_token_variable);
  if (value == nullptr) return std::nullopt;
  // As after `XLAUNCH_JOB_TOKEN=$(cat missing)`.
  if (trim(value).empty()) {
    refuse("{} is set but empty; give it a secret, or unset it", job_token_variable);
  }
  return std::string(trim(value));
}

std::string token_in_home() {
  const fs::path path = home_folder() / ".xlaunch/job_token";
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    make_token_file(path);
    if (::stat(path.c_str(), &status) != 0) refuse_home(path, errno);
  }
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(
        "{} has mode {:04o}, which lets other users into your jobs; `chmod 600` it, or remove it "
        "to have a new one made",
        path.string(), status.st_mode & 0777);
  }
  // With HOME=/tmp, as in some containers, someone else may have put it there for root to find.
  struct stat home{};
  ::stat(home_folder().c_str(), &home);
  if (status.st_uid != ::geteuid() && status.st_uid != home.st_uid) {
    refuse_home(fmt::format("{} belongs to another user", path.string()));
  }
  std::string token(trim(read_text(path, token_limit_bytes)));
  if (token.empty()) refuse("{} is empty; remove it to have a new one made", path.string());
  return token;
}

std::string worker_key_of(std::string_view token) {
  return sign(token, {"workers"});
}

void leave_worker_key(const fs::path& folder, std::string_view token) {
  if (!write_private_file(folder / worker_key_file, worker_key_of(token))) {
    fail_with_errno(fmt::format("cannot write {}", (folder / worker_key_file).string()));
  }
}

std::string find_worker_key() {
  if (const auto key = get_variable(worker_key_variable)) return *key;
  if (const auto heartbeat = get_variable(heartbeat_file_variable)) {
    const fs::path path = fs::path(*heartbeat).parent_path() / worker_key_file;
    if (std::error_code absent; fs::exists(path, absent)) return read_file(path, token_limit_bytes);
  }
  const auto given = token_in_variable();
  return worker_key_of(given ? *given : token_in_home());
}

}  // namespace xlaunch
