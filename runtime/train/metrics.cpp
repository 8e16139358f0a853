#include "runtime/train/metrics.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "env/error.h"
#include "env/json.h"

namespace xlaunch {

namespace {

size_t bytes_up_to(std::string_view text, int64_t step) {
  size_t kept = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n', kept)) {
    const Json line =
        Json::parse(text.substr(kept, end - kept), nullptr, /*allow_exceptions=*/false);
    if (step == 0 || (line.contains("step") && line["step"] > step)) break;
    kept = end + 1;
  }
  return kept;
}

}  // namespace

MetricsFile::MetricsFile(const fs::path& path, int64_t step) : file_(File::create(path, O_APPEND)) {
  const auto kept = static_cast<off_t>(bytes_up_to(MappedFile(path).bytes(), step));
  if (::ftruncate(file_.fd(), kept) != 0) {
    fail_with_errno(fmt::format("cannot write {}", path.string()));
  }
}

void MetricsFile::append(const Metrics& metrics) const {
  Json line{{"step", metrics.step},
            {"loss", metrics.loss},
            {"grad_norm", metrics.grad_norm.value_or(NAN)},
            {"learning_rate", metrics.learning_rate},
            {"tokens_per_second", metrics.tokens_per_second},
            {"epoch", metrics.epoch}};
  if (metrics.skipped) line["skipped"] = true;
  if (metrics.loss_scale) line["loss_scale"] = *metrics.loss_scale;
  if (metrics.eval_loss) {
    line["eval_loss"] = *metrics.eval_loss;
    line["eval_perplexity"] = std::exp(*metrics.eval_loss);
  }
  file_.write(line.dump() + "\n");
}

}  // namespace xlaunch
