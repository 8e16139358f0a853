#include <catch2/catch_test_macros.hpp>

#include "launcher/output/console.h"

namespace xlaunch::test {
namespace {

const int a = 0;
const int b = 1;

TEST_CASE("a bar gives way to a line on a terminal, and is closed by it elsewhere") {
  for (const bool is_terminal : {true, false}) {
    Screen screen(is_terminal);
    screen.show({&a, "a: ", "10%", /*redrawn=*/true, /*continued=*/false, /*ends=*/false});
    screen.show({&a, "a: ", "20%", true, false, false});
    screen.show({&b, "b: ", "news"});
    screen.show({&a, "a: ", "done", true});
    CHECK(screen.take() == std::string("\ra: 10%\ra: 20%") + (is_terminal ? "\r\033[K" : "\n") +
                               "b: news\n\ra: done\n");
  }
}

TEST_CASE("a prompt is continued, or shown again whole after another's line") {
  Screen screen(/*is_terminal=*/true);
  screen.show({&a, "a: ", "load", false, /*continued=*/false, /*ends=*/false});
  screen.show({&a, "a: ", "loading", false, true, false});
  screen.show({&b, "b: ", "news"});
  screen.show({&a, "a: ", "loading done", false, true});
  CHECK(screen.take() == "a: loading\nb: news\na: loading done\n");
}

TEST_CASE("a notice never lands in the middle of raw output") {
  Screen screen(/*is_terminal=*/false);
  screen.show_raw("half");
  screen.show({&b, "xlaunch: ", "news"});
  CHECK(screen.take() == "half\nxlaunch: news\n");
}

}  // namespace
}  // namespace xlaunch::test
