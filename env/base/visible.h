#pragma once

#include <string>
#include <string_view>

// Text from files, file names, data and peers must not steer the terminal that shows it.

namespace xlaunch {

// Whether a character is a C0 or C1 control, a line or paragraph separator, or changes the
// direction of the text after it.
bool steers_terminal(char32_t code);

// Which line breaks are xlaunch's own, and so are kept.
enum class Breaks {
  // Only one before an indented line, so that a file's name cannot pose as another message.
  indented,
  // Every one, and tabs too.
  all
};

// Writes what steers a terminal, and bytes that are not UTF-8, as \n, \x1b or \u009b. Valid JSON
// keeps its meaning under Breaks::all, and a second pass changes nothing.
std::string visible(std::string_view text, Breaks breaks = Breaks::indented);

// Writes a command's result for people to read, made visible. Fails if standard output is full or
// closed.
void print_result(std::string_view text);
// A line for a script to read: exact, unless standard output is a terminal.
void print_path(std::string_view path);
// For text that holds escape sequences of xlaunch's own, or that only a program reads.
void print_verbatim(std::string_view text);

// Whether what goes to this descriptor may be coloured: it is a terminal, and not a dumb one, and
// NO_COLOR is not set.
bool wants_color(int descriptor);

}  // namespace xlaunch
