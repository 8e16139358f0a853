#include "launcher/watch/report/html.h"

#include "env/base/version.h"
#include "launcher/watch/report/style.h"
#include "launcher/watch/wording.h"
#include "runtime/telemetry/run_files.h"

namespace xlaunch {

namespace {

constexpr size_t longest_text_bytes = 8000;

constexpr std::string_view rules =
    R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

}  // namespace

std::string Html::escaped(std::string_view text) {
  std::string result;
  for (const char byte : printable(text.substr(0, longest_text_bytes), /*keeps_lines=*/true)) {
    const bool is_special = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
    result += is_special ? fmt::format("&#{};", static_cast<int>(byte)) : std::string(1, byte);
  }
  return text.size() > longest_text_bytes ? result + "…" : result;
}

std::string page(std::string_view title, const Html& body) {
  const Html rest("<title>{}</title>\n<main>\n{}<footer>Written by xlaunch {}</footer>\n</main>\n",
                  title, body, version());
  return fmt::format("{}{}<style>{}</style>\n{}</html>\n", report_opening, rules, style_sheet,
                     rest.markup());
}

}  // namespace xlaunch
