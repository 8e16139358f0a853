#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch {

using namespace std::literals;

TEST_CASE("text reads alike with and without a byte-order mark") {
  const test::Scratch scratch;
  for (const std::string text : {"", "a", "aé😀", "\uFEC0", "a\uFEFF"}) {
    CHECK(read_text(scratch.write("a", text), 100) == text);
    CHECK(read_text(scratch.write("a", "\uFEFF" + text), 100) == text);
  }
}

TEST_CASE("UTF-16 and UTF-32 are refused with a remedy") {
  const test::Scratch scratch;
  for (const auto bytes : {"\xFF\xFEx\0"sv, "\xFE\xFF\0x"sv, "x\0"sv, "\xFF\xFE\0\0x\0\0\0"sv}) {
    CHECK_REFUSED(read_text(scratch.write("a", bytes), 100),
                  "a:1: has a zero byte, as UTF-16 and binary files do; save the file as UTF-8");
  }
}

TEST_CASE("the first byte that is not UTF-8 is found") {
  CHECK_FALSE(find_invalid_utf8("a\u07FF\uFFFF\U0010FFFF"));
  // Stray, cut short, overlong, a surrogate, and beyond the last code point.
  for (const std::string bad :
       {"\x80", "\xE2\x82", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    CHECK(find_invalid_utf8("é" + bad) == 2);
    CHECK(find_invalid_utf8("é" + bad + "x") == 2);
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
