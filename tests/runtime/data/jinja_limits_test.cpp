#include <random>

#include "runtime/text/jinja/strings.h"
#include "runtime/text/jinja/template.h"
#include "tests/support/refusal.h"

namespace xlaunch::jinja {
namespace {

std::string render(const std::string& source) {
  return Template(source, "t").render({}).text;
}

// Sets ns.x to `step` again and again.
std::string iterated(std::string_view start, std::string_view step) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for i in range(100000) %}}"
      "{{% set ns.x = {} %}}{{% endfor %}}",
      start, step);
}

}  // namespace

TEST_CASE("a template that never ends is stopped") {
  CHECK_REFUSED(render("{% set r = range(99999) %}{% for a in r %}\n{% for b in r %}"
                       "{% for c in r %}{% endfor %}{% endfor %}{% endfor %}"),
                "t:2: runs longer than the limit of 2 s");
  CHECK_REFUSED(render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "recurses deeper");
  CHECK_REFUSED(render("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}"),
                "recurses deeper");
}

TEST_CASE("a template cannot make huge values or output") {
  for (const std::string& source : std::vector<std::string>{
           "{{ 'a' * 10 ** 12 }}", "{{ [0] * 10 ** 12 }}", "{{ 'a' | center(10 ** 12) }}",
           "{{ 'a\nb' | indent(10 ** 12) }}", "{{ [[1]] | tojson(indent=10 ** 12) }}",
           "{{ range(99999) | join('a' * 99999) }}", "{{ [1] | batch(10 ** 12, 0) | list }}",
           "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
           "{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}",
           iterated("'a'", "ns.x ~ ns.x"), iterated("1", "[ns.x, ns.x]")}) {
    CAPTURE(source);
    CHECK_REFUSED(render(source), "larger than the limit of 64.0 MiB");
  }
  CHECK_REFUSED(render("{{ '%99999999999d' % 1 }}"), "too wide");
  CHECK_REFUSED(render("{{ 9 ** 99 }}"), "more than 64 bits");
  CHECK_REFUSED(render(iterated("1", "[ns.x]")), "nested deeper than the limit");
}

TEST_CASE("long chains and cycles of objects are freed without recursion") {
  CHECK(render(iterated("1", "namespace(x=ns.x, owner=ns)") + "done") == "done");
}

TEST_CASE("deeply nested source is refused") {
  for (const char* opening : {"(", "[", "not ", "-", "1 + ", "x if y else ", "x.", "x | "}) {
    CAPTURE(opening);
    CHECK_REFUSED(render("{{ " + repeat(opening, 50'000) + "x" + repeat(")", 50'000) + " }}"),
                  "the limit of 200 levels");
  }
  CHECK_REFUSED(render(repeat("{% if x %}", 50'000)), "the limit of 200 levels");
  CHECK_REFUSED(render(repeat("a", 2'000'000)), "larger than the limit of 1.0 MiB");
}

TEST_CASE("a damaged template renders or is refused with a line") {
  const std::string source =
      "{%- macro m(a, b=[1, {'k': 2.5e1}]) %}{{ a[1:] ~ b | tojson }}{% endmacro %}{# c #}\n"
      "{% for x, y in [('ab', 0x1)] if y is odd %}{{ m(x) ~ '%s\\u00e9' % loop.index }}"
      "{% raw %}{{{% endraw %}{% else %}{{ '{0!r:>3}'.format(-1) }}{% endfor -%}";
  REQUIRE(render(source) == "b[1, {\"k\": 25.0}]1é{{");
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 4, source, random() % source.size(),
                    random() % 4);
    try {
      render(damaged);
    } catch (const Refusal& refusal) {
      REQUIRE_THAT(refusal.what(), Catch::Matchers::StartsWith("t:"));
    }
  }
}

}  // namespace xlaunch::jinja
