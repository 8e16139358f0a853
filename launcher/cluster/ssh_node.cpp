#include "launcher/cluster/ssh_node.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "env/base/error.h"
#include "env/base/version.h"
#include "env/machine/devices.h"
#include "env/machine/machine.h"
#include "launcher/os/guardian.h"

namespace xlaunch {
namespace {

// An order is a series of fields, each a letter and a text that ends with a zero byte. The version
// comes first, so the other fields may change with it.
enum class Field : char {
  version = 'V',
  folder = 'F',
  variable = 'E',
  slot = 'S',
  argument = 'A',
  end = '.'
};

// Unbuffered, because the signals follow.
std::string read_field() {
  std::string field;
  for (char c = 0; ::read(STDIN_FILENO, &c, 1) == 1; field += c) {
    if (c == '\0') return field;
  }
  refuse(
      "{}: the job's description did not arrive; see that the shell's start-up files read no "
      "input",
      host_name());
}

NodeOrder read_order() {
  if (const std::string first = read_field();
      first != fmt::format("{}{}", static_cast<char>(Field::version), version())) {
    refuse("{} has xlaunch {}, unlike the machine that started it; install one version on all",
           host_name(), version());
  }
  NodeOrder order;
  for (;;) {
    const std::string field = read_field();
    const std::string text = field.substr(field.empty() ? 0 : 1);
    switch (static_cast<Field>(field[0])) {
      case Field::folder: order.folder = text; break;
      case Field::variable:
        order.variables[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
        break;
      case Field::slot: order.slots.push_back(std::stoi(text)); break;
      case Field::argument: order.command.push_back(text); break;
      default: return order;
    }
  }
}

void choose_slots(const std::vector<int>& slots) {
  const std::vector<std::string> visible = visible_gpus();
  if (visible.empty()) return;
  std::vector<std::string> chosen;
  for (const int slot : slots) {
    if (slot >= std::ssize(visible)) {
      refuse("{} has {} GPU(s), and so no slot {}; correct the hostfile", host_name(),
             visible.size(), slot);
    }
    chosen.push_back(visible[slot]);
  }
  ::setenv("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(chosen, ",")).c_str(), 1);
}

}  // namespace

std::string NodeOrder::serialize() const {
  std::string bytes;
  const auto add = [&](Field field, std::string_view text) {
    bytes += fmt::format("{}{}{}", static_cast<char>(field), text, '\0');
  };
  add(Field::version, version());
  add(Field::folder, folder);
  for (const auto& [name, value] : variables) {
    add(Field::variable, fmt::format("{}={}", name, value));
  }
  for (const int slot : slots) add(Field::slot, std::to_string(slot));
  for (const std::string& argument : command) add(Field::argument, argument);
  add(Field::end, "");
  return bytes;
}

int serve_ssh_node() {
  NodeOrder order = read_order();
  if (::chdir(order.folder.c_str()) != 0) {
    refuse("{} cannot enter {}: {}; start from a folder that every host has", host_name(),
           order.folder, std::strerror(errno));
  }
  for (const auto& [name, value] : order.variables) ::setenv(name.c_str(), value.c_str(), 1);
  choose_slots(order.slots);

  Loop loop;
  pid_t launcher = 0;
  Exit exit;
  Children children(loop, {SIGHUP, SIGTERM}, [&](int signal) { ::kill(launcher, signal); });
  const Descriptor no_input(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  order.command.insert(order.command.begin(), own_executable());
  launcher = children.start(
      {.argv = order.command, .environment = current_environment(), .input = no_input.get()},
      [&](Exit ended) {
        exit = ended;
        loop.stop();
      });
  Watch input(loop, Descriptor(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)));
  const Callback pass_signal = [&] {
    unsigned char signal = SIGTERM;
    const ssize_t count = ::read(input.fd(), &signal, 1);
    const bool is_early = count < 0 && errno == EAGAIN;
    if (!is_early) ::kill(launcher, signal);
    if (is_early || count == 1) input.when_readable(pass_signal);
  };
  input.when_readable(pass_signal);
  loop.run();
  return exit.status();
}

}  // namespace xlaunch
