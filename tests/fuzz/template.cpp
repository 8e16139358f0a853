// The input is a template, which is rendered over a conversation and values of every type.

#include "runtime/text/jinja/template.h"

#include "env/base/text.h"
#include "runtime/text/json_value.h"
#include "tests/fuzz/target.h"

namespace xlaunch::test {
namespace {

constexpr std::string_view variables_json = R"({
  "messages": [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "Héllo 日本語 😀 <b>"},
    {"role": "assistant", "content": "<think>\na</think>b",
     "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]},
    {"role": "tool", "content": "2"}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
  "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true,
  "s": " Héllo, wörld's\t\"Q\"\n日本語 😀 ", "n": [3, 1, -2, 1],
  "d": {"b": 1, "a": [1.5, null, true], "é": {}},
  "people": [{"name": "bo", "age": 30, "pet": {"kind": "cat"}}, {"name": "Al", "age": 25}]})";

}  // namespace

void fuzz(std::string_view input) {
  // Templates come from read_text, JSON or settings, all of which refuse other bytes.
  if (find_invalid_utf8(input)) return;
  static const Value values = parse_json_value(variables_json, "variables");
  jinja::Variables variables;
  for (const auto& [name, value] : values.as_dict()) {
    variables.emplace_back(name.as_string(), value);
  }
  const auto dialect = input.ends_with(' ') ? jinja::Dialect::exact : jinja::Dialect::chat;
  const jinja::Rendered rendered = jinja::Template(input, "input", dialect).render(variables);

  check(!find_invalid_utf8(rendered.text), "the output is UTF-8, as the tokenizer needs");
  const auto check_span = [&](jinja::Span span) {
    check(span.begin <= span.end && span.end <= rendered.text.size(), "a span is in the output");
  };
  for (const jinja::Span span : rendered.generations) check_span(span);
  for (const auto& iteration : rendered.iterations) check_span(iteration.span);
}

}  // namespace xlaunch::test
