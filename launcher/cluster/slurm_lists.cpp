#include "launcher/cluster/slurm_lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <limits>

#include "launcher/options/rendezvous_options.h"

namespace xlaunch {
namespace {

using Names = std::vector<std::string>;

constexpr size_t longest_name = 255;

class ListReader {
 public:
  ListReader(const Setting& list, std::string_view example)
      : list_(list), example_(example), rest_(list.value) {}

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view text = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(text.size());
    return text;
  }

  int64_t number(std::string_view digits, int64_t highest) const {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    require(error == std::errc() && end == digits.data() + digits.size() && value >= 0 &&
            value <= highest);
    return value;
  }

  void require(bool holds) const {
    if (!holds) list_.reject(fmt::format("is not a list such as {}; let Slurm set it", example_));
  }

  void require_room(size_t entries) const {
    if (entries <= node_limit) return;
    list_.reject(fmt::format("holds more than the {} nodes that a job can have", node_limit));
  }

  bool at_end() const { return rest_.empty(); }

 private:
  const Setting& list_;
  std::string_view example_;
  std::string_view rest_;
};

// What follows an opening bracket. A range is padded to the width of its first number.
Names read_ranges(ListReader& reader) {
  constexpr int64_t highest = std::numeric_limits<int64_t>::max() / 2;
  Names numbers;
  do {
    const std::string_view digits = reader.take_until("-,]");
    const int64_t first = reader.number(digits, highest);
    const int64_t last = reader.take("-") ? reader.number(reader.take_until(",]"), highest) : first;
    reader.require(first <= last && digits.size() <= longest_name);
    reader.require_room(numbers.size() + (last - first) + 1);
    for (int64_t number = first; number <= last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, digits.size()));
    }
  } while (reader.take(","));
  reader.require(reader.take("]"));
  return numbers;
}

Names read_name(ListReader& reader) {
  Names names = {std::string(reader.take_until("[],"))};
  while (reader.take("[")) {
    const Names numbers = read_ranges(reader);
    const std::string_view suffix = reader.take_until("[],");
    reader.require(names.back().size() + suffix.size() <= longest_name);
    reader.require_room(names.size() * numbers.size());
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) {
        longer.push_back(fmt::format("{}{}{}", name, number, suffix));
      }
    }
    names = std::move(longer);
  }
  reader.require(!names.front().empty());
  return names;
}

}  // namespace

Names expand_hosts(const Setting& list) {
  ListReader reader(list, "gpu[01-04,07],login");
  Names hosts;
  do {
    std::ranges::move(read_name(reader), std::back_inserter(hosts));
    reader.require_room(hosts.size());
  } while (reader.take(","));
  reader.require(reader.at_end());
  return hosts;
}

std::vector<int> expand_counts(const Setting& list) {
  constexpr int highest = 65535;
  ListReader reader(list, "8(x3),4");
  std::vector<int> counts;
  do {
    const int64_t count = reader.number(reader.take_until("(,"), highest);
    int64_t repeats = 1;
    if (reader.take("(x")) {
      repeats = reader.number(reader.take_until(")"), std::numeric_limits<int>::max());
      reader.require(reader.take(")") && repeats > 0);
    }
    reader.require_room(counts.size() + repeats);
    counts.insert(counts.end(), repeats, static_cast<int>(count));
  } while (reader.take(","));
  reader.require(reader.at_end());
  return counts;
}

}  // namespace xlaunch
