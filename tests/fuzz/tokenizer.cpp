// The input is a line of text to encode, and then a tokenizer.json.

#include "env/base/text.h"
#include "runtime/data/examples/encoder.h"
#include "runtime/data/examples/examples.h"
#include "runtime/text/json_value.h"
#include "tests/fuzz/target.h"

namespace xlaunch::test {

void fuzz(std::string_view input) {
  const size_t line_end = input.find('\n');
  const std::string_view line = input.substr(0, line_end);
  const std::string text(line.substr(0, find_invalid_utf8(line).value_or(line.size())));
  const auto path = write_input("tokenizer.json", input.substr(line_end + 1));
  const auto tokenizer = tokenizer::Tokenizer::load(read_json_value(path), path);
  tokenizer::Encoder encoder(tokenizer);

  const Example whole = encoder.encode(text, std::string(text.size(), 1));
  check(whole.labels == whole.ids, "all of a marked text is learnt");
  std::string marks(text.size() / 2, 0);
  marks.resize(text.size(), 1);
  const Example half = encoder.encode(text, marks);
  check(half.ids == whole.ids, "neither marks nor the cache of words change the ids");
  for (size_t i = 0; i < half.ids.size(); ++i) {
    check(half.ids[i] >= 0, "an id is not negative");
    check(half.labels.at(i) == half.ids[i] || half.labels[i] == ignored_label, "a label is its id");
    tokenizer.decode(half.ids[i]);
  }
}

}  // namespace xlaunch::test
