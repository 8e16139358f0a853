#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {

using namespace std::literals;

TEST_CASE("text reads alike in every encoding that editors save") {
  const test::Scratch scratch;
  for (const auto bytes :
       {"a\xC3\xA9\xF0\x9F\x98\x80"sv, "\xEF\xBB\xBF\x61\xC3\xA9\xF0\x9F\x98\x80"sv,
        "\xFF\xFE\x61\0\xE9\0\x3D\xD8\0\xDE"sv, "\xFE\xFF\0\x61\0\xE9\xD8\x3D\xDE\0"sv,
        "\x61\0\xE9\0\x3D\xD8\0\xDE"sv}) {
    CHECK(read_text(scratch.write("a", bytes), 100) == "a\xC3\xA9\xF0\x9F\x98\x80");
  }
}

TEST_CASE("unusable files are refused with their place") {
  const test::Scratch scratch;
  CHECK_REFUSED(read_text(scratch.write("a", "ok\ncaf\xE9 x"), 100), "a:2: byte 0xE9 is not UTF-8");
  CHECK_REFUSED(read_text(scratch.write("a", "12345"), 4), "larger than the limit of 4 B");
  CHECK_REFUSED(read_text(scratch.path() / "b", 4), "b: No such file");
  CHECK_REFUSED(read_text(scratch.path(), 4), "is a folder");
  CHECK_REFUSED(parse_json("{\n \"a\": ,\n}", "c.json"), "c.json:2:7: broken JSON");
  CHECK_REFUSED(parse_json(std::string(100000, '['), "c.json"), "nested deeper");
  CHECK_REFUSED(read_json_object(scratch.write("a", "[1]")), "holds a JSON array");
}

TEST_CASE("a lock has one holder at a time") {
  const test::Scratch scratch;
  auto first = FileLock::try_acquire(scratch.path() / "lock");
  REQUIRE(first);
  CHECK_FALSE(FileLock::try_acquire(scratch.path() / "lock"));
  first.reset();
  CHECK(FileLock::try_acquire(scratch.path() / "lock"));
}

TEST_CASE("only a near miss gets a suggestion") {
  CHECK(closest_word("lerning_rate", {"seed", "learning_rate"}) == "learning_rate");
  CHECK_FALSE(closest_word("colour", {"seed", "learning_rate"}));
}

}  // namespace xlaunch
