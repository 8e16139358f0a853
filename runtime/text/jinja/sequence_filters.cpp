// The filters on lists and dicts.

#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/strings.h"

namespace xlaunch::jinja {
namespace {

using List = Value::List;

List items(const Call& call) {
  return items_of(call.subject).as_list();
}

Value generator(List values) {
  return Value::list(std::move(values), Flavor::generator);
}

// Follows a path such as "function.name" or "pair.0". Without a path, the item itself.
Value follow(Sandbox& sandbox, Value item, const Value& path, const Value& fallback = {}) {
  sandbox.step(path.weight());
  if (path.is_missing()) return item;
  if (!path.is(Type::string)) return get_item(sandbox, item, path);
  for (const std::string_view part : split(path.as_string(), Value::string("."), -1, Side::left)) {
    item =
        get_item(sandbox, item, parse_whole(part, 10).value_or(Value::string(std::string(part))));
    if (item.is(Type::undefined) && !fallback.is_missing()) item = fallback;
  }
  return item;
}

List follow_each(const Call& call, const Value& path, const Value& fallback = {}) {
  List values = items(call);
  for (Value& value : values) {
    value = call.sandbox.made(follow(call.sandbox, value, path, fallback));
  }
  return values;
}

// Pairs of key and item. A key is a list, with an entry for each of the paths between commas.
Value::Dict keyed(Sandbox& sandbox, const List& values, const Value& paths, const Value& exact_case,
                  const Value& fallback = {}) {
  const Value each_path =
      paths.is(Type::string)
          ? string_list(split(paths.as_string(), Value::string(","), -1, Side::left))
          : Value::list({paths});
  Value::Dict pairs;
  for (const Value& value : values) {
    List key;
    for (const Value& path : each_path.as_list()) {
      Value part = follow(sandbox, value, path, fallback);
      if (part.is(Type::string) && !is_true(exact_case)) {
        part = Value::string(lower(part.as_string()));
      }
      key.push_back(sandbox.made(std::move(part)));
    }
    pairs.emplace_back(Value::list(std::move(key)), value);
  }
  return pairs;
}

bool has_lesser_key(const std::pair<Value, Value>& a, const std::pair<Value, Value>& b) {
  return compare(a.first, b.first) < 0;
}

Value sorted(Value::Dict pairs, bool descending) {
  std::ranges::stable_sort(pairs, [&](const auto& a, const auto& b) {
    return descending ? has_lesser_key(b, a) : has_lesser_key(a, b);
  });
  List values;
  for (auto& pair : pairs) values.push_back(std::move(pair.second));
  return Value::list(std::move(values));
}

const Value::Dict& need_dict(const Value& value) {
  if (!need_defined(value).is(Type::dict)) error("expected dict, found {}", type_name(value));
  return value.as_dict();
}

Value dict_sort(const Call& call) {
  const std::string by = call[1].is_missing() ? "key" : need_string(call[1]);
  if (by != "key" && by != "value") error("dictsort sorts by key or by value");
  const List pairs = pairs_of(need_dict(call.subject));
  return sorted(keyed(call.sandbox, pairs, Value::integer(by == "value"), call[0]),
                is_true(call[2]));
}

template <bool Largest>
Value extreme(const Call& call) {
  const Value::Dict pairs = keyed(call.sandbox, items(call), call[1], call[0]);
  if (pairs.empty()) return Value::undefined("an empty sequence has no least or largest item");
  return (Largest ? std::ranges::max(pairs, has_lesser_key)
                  : std::ranges::min(pairs, has_lesser_key))
      .second;
}

Value unique(const Call& call) {
  Value::Dict seen;
  List values;
  for (const auto& [key, value] : keyed(call.sandbox, items(call), call[1], call[0])) {
    call.sandbox.step(std::ssize(seen) * key.weight());
    if (find_entry(seen, key) != nullptr) continue;
    seen.emplace_back(key, value);
    values.push_back(value);
  }
  return generator(std::move(values));
}

Value group_by(const Call& call) {
  Value::Dict pairs = keyed(call.sandbox, items(call), call[0], call[2], call[1]);
  std::ranges::stable_sort(pairs, has_lesser_key);
  List groups;
  for (auto first = pairs.begin(), end = first; first != pairs.end(); first = end) {
    List members;
    do {
      members.push_back(end++->second);
    } while (end != pairs.end() && are_equal(end->first, first->first));
    const Value grouper = follow(call.sandbox, first->second, call[0], call[1]);
    groups.push_back(Value::list({grouper, Value::list(std::move(members))}, Flavor::tuple));
  }
  return Value::list(std::move(groups));
}

// Takes the name of a filter or test off the front of the arguments.
const Builtin& take_builtin(Arguments& arguments, const Builtin* (*find)(std::string_view)) {
  if (arguments.positional.empty()) error("the name of a filter is missing");
  const Builtin* builtin = find(need_string(arguments.positional[0]));
  if (builtin == nullptr) error("no filter or test is named {}", to_text(arguments.positional[0]));
  arguments.positional.erase(arguments.positional.begin());
  return *builtin;
}

Value map(const Call& call) {
  Arguments& arguments = call.arguments;
  if (!is_true(call.subject)) return generator({});
  if (const Value path = arguments.take("attribute"); !path.is_missing()) {
    return generator(follow_each(call, path, arguments.take("default")));
  }
  const Builtin& filter = take_builtin(arguments, find_filter);
  List values = items(call);
  for (Value& value : values) {
    Arguments copy = arguments;
    value = call.sandbox.made(filter.call(call.sandbox, value, copy));
  }
  return generator(std::move(values));
}

template <bool Keep, bool ByAttribute>
Value select(const Call& call) {
  List& given = call.arguments.positional;
  if (!is_true(call.subject)) return generator({});
  const Value path = ByAttribute ? need_defined(call[0]) : Value();
  if (ByAttribute) given.erase(given.begin());
  const Builtin* test = given.empty() ? nullptr : &take_builtin(call.arguments, find_test);
  List values = items(call);
  std::erase_if(values, [&](const Value& item) {
    Arguments copy = call.arguments;
    for (const Value& argument : given) call.sandbox.step(argument.weight());
    const Value judged = follow(call.sandbox, item, path);
    return is_true(test != nullptr ? test->call(call.sandbox, judged, copy) : judged) != Keep;
  });
  return generator(std::move(values));
}

int64_t need_count(const Value& value) {
  if (need_whole(value) < 1) error("expected a positive count, found {}", value.as_integer());
  require_room(value.as_real() * sizeof(Value));
  return value.as_integer();
}

Value batch(const Call& call) {
  const List values = items(call);
  const int64_t size = need_count(call[0]);
  List batches;
  for (int64_t at = 0; at < std::ssize(values); at += size) {
    List one(values.begin() + at, values.begin() + std::min(at + size, std::ssize(values)));
    if (!call[1].is_missing()) one.resize(size, call[1]);
    batches.push_back(Value::list(std::move(one)));
  }
  return generator(std::move(batches));
}

Value columns(const Call& call) {
  const List values = items(call);
  const int64_t count = need_count(call[0]);
  const int64_t longer = std::ssize(values) % count;
  List result;
  for (auto next = values.begin(); std::ssize(result) < count;) {
    const bool is_longer = std::ssize(result) < longer;
    const auto first = std::exchange(next, next + std::ssize(values) / count + is_longer);
    List one(first, next);
    if (!is_longer && !call[1].is_missing()) one.push_back(call[1]);
    result.push_back(Value::list(std::move(one)));
  }
  return generator(std::move(result));
}

Value sum(const Call& call) {
  Value total = call[1].is_missing() ? Value::integer(0) : call[1];
  for (const Value& value : follow_each(call, call[0])) {
    total = call.sandbox.made(apply(Operator::add, total, value));
  }
  return total;
}

Value reverse(const Call& call) {
  List values = items(call);
  std::ranges::reverse(values);
  if (call.subject.is(Type::string)) return Value::string(join_texts(values, ""));
  return call.subject.flavor() == Flavor::generator ? Value::list(std::move(values))
                                                    : generator(std::move(values));
}

template <bool Last>
Value end_item(const Call& call) {
  const Value all = items_of(call.subject);
  if (all.as_list().empty()) return Value::undefined("an empty sequence has no first or last item");
  return Last ? all.as_list().back() : all.as_list().front();
}

}  // namespace

Builtins sequence_filters() {
  using C = const Call&;
  static const std::vector<Builtin> table{
      {"batch", "linecount fill_with", batch},
      {"dictsort", "case_sensitive by reverse", dict_sort},
      {"first", "", end_item<false>},
      {"groupby", "attribute default case_sensitive", group_by},
      {"items", "",
       [](C c) {
         return generator(c.subject.is(Type::undefined) ? List() : pairs_of(need_dict(c.subject)));
       }},
      {"join", "d attribute",
       [](C c) { return Value::string(join_texts(follow_each(c, c[1]), to_text(c[0]))); }},
      {"last", "", end_item<true>},
      {"length", "", [](C c) { return Value::integer(length_of(c.subject)); }},
      {"list", "", [](C c) { return Value::list(items(c)); }},
      {"map", "*", map},
      {"max", "case_sensitive attribute", extreme<true>},
      {"min", "case_sensitive attribute", extreme<false>},
      {"reject", "*", select<false, false>},
      {"rejectattr", "*", select<false, true>},
      {"reverse", "", reverse},
      {"select", "*", select<true, false>},
      {"selectattr", "*", select<true, true>},
      {"slice", "slices fill_with", columns},
      {"sort", "reverse case_sensitive attribute",
       [](C c) { return sorted(keyed(c.sandbox, items(c), c[2], c[1]), is_true(c[0])); }},
      {"sum", "attribute start", sum},
      {"unique", "case_sensitive attribute", unique},
  };
  return table;
}

}  // namespace xlaunch::jinja
