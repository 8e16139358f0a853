#include "runtime/formats/pickle.h"

#include <fmt/format.h>

#include <map>

namespace xlaunch {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;

// Under the names of Python's pickletools.
enum Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  short_binunicode = 0x8C,
  empty_set = 0x8F,
  additems = 0x90,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

void require(bool condition) {
  if (!condition) throw Malformed("its pickle is damaged");
}

class Machine {
 public:
  Machine(ByteReader& input, std::deque<Object>& objects) : input_(input), objects_(objects) {}

  const Object* run() {
    for (int64_t count = 0; count < pickle_operations_limit; ++count) {
      const auto opcode = static_cast<uint8_t>(input_.number(1));
      if (opcode == stop) return pop();
      step(opcode);
    }
    throw Malformed(
        fmt::format("its pickle has more than the limit of {} steps", pickle_operations_limit));
  }

 private:
  void step(uint8_t opcode) {
    switch (opcode) {
      case proto: input_.skip(1); break;
      case frame: input_.skip(8); break;
      case mark: marks_.push_back(stack_.size()); break;

      case binfloat: input_.skip(8); [[fallthrough]];
      case none: push({}); break;
      case newtrue:
      case newfalse: push({Kind::integer, opcode == newtrue ? 1 : 0}); break;
      case binint1: push({Kind::integer, static_cast<int64_t>(input_.number(1))}); break;
      case binint2: push({Kind::integer, static_cast<int64_t>(input_.number(2))}); break;
      case binint: push_signed(4); break;
      case long1: push_signed(input_.number(1)); break;
      case short_binbytes:
      case short_binstring:
      case short_binunicode: push_text(input_.number(1)); break;
      case binbytes:
      case binstring:
      case binunicode: push_text(input_.number(4)); break;

      case empty_tuple:
      case empty_list:
      case empty_set: push({Kind::sequence}); break;
      case empty_dict: push({Kind::dict}); break;
      case tuple1:
      case tuple2:
      case tuple3: push({.kind = Kind::sequence, .items = pop(opcode - tuple1 + 1)}); break;
      case tuple: push({.kind = Kind::sequence, .items = pop_to_mark()}); break;
      case append: extend(Kind::sequence, pop(1)); break;
      case appends:
      case additems: extend(Kind::sequence, pop_to_mark()); break;
      case setitem: extend(Kind::dict, pop(2)); break;
      case setitems: extend(Kind::dict, pop_to_mark()); break;

      case binput: memo_[input_.number(1)] = top(); break;
      case long_binput: memo_[input_.number(4)] = top(); break;
      case memoize: memo_.emplace(memo_.size(), top()); break;
      case binget: recall(input_.number(1)); break;
      case long_binget: recall(input_.number(4)); break;

      case global: push_global_from_lines(); break;
      case stack_global: push_global(pop(2)); break;
      case reduce:
      case newobj: push_call(pop(2)); break;
      case binpersid: push({.kind = Kind::persistent, .arguments = pop()}); break;
      case build: pop(); break;  // attributes, such as a state dict's _metadata
      default: throw Malformed(fmt::format("its pickle has the opcode 0x{:02x}", opcode));
    }
  }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

  void push_text(uint64_t bytes) { push({.kind = Kind::text, .text = input_.take(bytes)}); }

  void push_signed(uint64_t bytes) {
    if (bytes > sizeof(int64_t)) return push_text(bytes);
    const uint64_t sign = bytes == 0 ? 0 : uint64_t{1} << (8 * bytes - 1);
    push({Kind::integer, static_cast<int64_t>((input_.number(bytes) ^ sign) - sign)});
  }

  void push_global_from_lines() {
    const std::string_view module = input_.line();
    push({.kind = Kind::global, .text = input_.line(), .module = module});
  }

  void push_global(const std::vector<const Object*>& parts) {
    require(parts[0]->kind == Kind::text && parts[1]->kind == Kind::text);
    push({.kind = Kind::global, .text = parts[1]->text, .module = parts[0]->text});
  }

  void push_call(const std::vector<const Object*>& parts) {
    const Object& callee = *parts[0];
    require(callee.kind == Kind::global && parts[1]->kind == Kind::sequence);
    push({.kind = Kind::call, .text = callee.text, .module = callee.module, .arguments = parts[1]});
  }

  void extend(Kind kind, const std::vector<const Object*>& items) {
    Object& target = *top();
    require(target.kind == kind || target.kind == Kind::call);
    require(kind != Kind::dict || items.size() % 2 == 0);
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void recall(uint64_t key) {
    const auto found = memo_.find(key);
    require(found != memo_.end());
    stack_.push_back(found->second);
  }

  size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Object* top() const {
    require(above_mark() > 0);
    return stack_.back();
  }

  const Object* pop() { return pop(1).front(); }

  std::vector<const Object*> pop(size_t count) {
    require(count <= above_mark());
    std::vector<const Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Object*> pop_to_mark() {
    require(!marks_.empty());
    std::vector<const Object*> items = pop(above_mark());
    marks_.pop_back();
    return items;
  }

  ByteReader& input_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Object*> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& input) : root_(Machine(input, objects_).run()) {}

}  // namespace xlaunch
