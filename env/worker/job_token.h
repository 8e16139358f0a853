#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The secret by which the processes of a job know each other. Launchers hold the job token, and
// workers a key that follows from it. The empty token is that of a job which is open to anyone.

namespace xlaunch {

inline constexpr const char* job_token_variable = "XLAUNCH_JOB_TOKEN";
// Carries the key to a rank that another launcher started, for which no key file was left.
inline constexpr const char* worker_key_variable = "XLAUNCH_WORKER_KEY";

// Why a node or a rank is turned away, for both sides to print.
inline constexpr const char* other_token_reason =
    "its job token differs; copy one node's ~/.xlaunch/job_token to the others, or give all the "
    "same XLAUNCH_JOB_TOKEN or --job_token_file. On a network that you trust, --open_to_anyone on "
    "every node does without";

// 256 random bits, in hexadecimal.
std::string random_secret();

// What XLAUNCH_JOB_TOKEN holds. Refuses a variable that is set but blank.
std::optional<std::string> token_in_variable();

// The user's own token, ~/.xlaunch/job_token, which is made on first use. Processes that make it at
// once, on any machines that share the home, all get the same. Refuses a file that others can read,
// and a home that cannot hold it.
std::string token_in_home();

std::string worker_key_of(std::string_view token);
// Leaves the key for the workers whose heartbeat files lie in `folder`, which must be private.
void leave_worker_key(const std::filesystem::path& folder, std::string_view token);
// In a worker: the key that its launcher left. Without one, the key that follows from the token in
// XLAUNCH_JOB_TOKEN or in the home folder.
std::string find_worker_key();

}  // namespace xlaunch
