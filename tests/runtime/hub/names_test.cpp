#include <catch2/catch_test_macros.hpp>

#include "runtime/hub/http.h"
#include "runtime/hub/repo_cache.h"

namespace xlaunch::hub {

TEST_CASE("Hub ids are told from paths") {
  for (const char* id : {"gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c"}) CHECK(is_repo_id(id));
  for (const char* path : {"", "./a", "/a", "a/", "../a", "a/b/c", "~/a", "a b", "a--b", "a/.b"}) {
    CAPTURE(path);
    CHECK_FALSE(is_repo_id(path));
  }
}

TEST_CASE("no name that becomes a path can leave its folder") {
  CHECK((is_revision("refs/pr/3") && is_file_name("model-1.safetensors") && is_etag("abc-12")));
  for (const char* name : {"", ".", "..", "../a", "/a", "a/../../b", "a//b", "a\nb"}) {
    CAPTURE(name);
    CHECK_FALSE((is_revision(name) || is_file_name(name) || is_etag(name) || is_commit(name)));
  }
}

TEST_CASE("an origin is scheme, host and port, and holds no password") {
  CHECK(origin_of("https://me:secret@Hub.example:443/a?b") == "https://hub.example");
  CHECK(origin_of("http://hub.example:443/") == "http://hub.example:443");
  CHECK(origin_of("https://hub.example@other.example/") == "https://other.example");
}

}  // namespace xlaunch::hub
