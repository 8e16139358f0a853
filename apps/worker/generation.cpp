#include "apps/worker/generation.h"

#include <algorithm>
#include <cmath>

#include "apps/worker/line_reader.h"
#include "apps/worker/loaded_model.h"
#include "apps/worker/printer.h"
#include "env/base/error.h"
#include "env/base/progress.h"
#include "env/base/text.h"
#include "runtime/data/encoding/dialogue.h"
#include "runtime/generate/sampler.h"
#include "runtime/job/plan/cache_plan.h"

namespace xlaunch {
namespace {

// Stop signals are not caught, since there is nothing to save. So sample() always finishes.
class Generator {
 public:
  Generator(const ServedModel& model, SamplerOptions options, int64_t seed, Printer& printer)
      : model_(model),
        world_(model.agent.control()),
        options_(std::move(options)),
        key_(RandomKey(seed).fold("generate")),
        printer_(printer) {}

  // The rows are taken in rounds, after each of which the first rank gets the others' answers.
  void complete_rows(const Examples& prompts) {
    const int64_t round = 4 * most_samples_at_once(!model_.agent.device().is_cpu()) * data_ranks();
    std::optional<ProgressBar> bar;
    if (is_first()) bar.emplace("generate", prompts.size());
    for (int64_t first = 0; first < prompts.size(); first += round) {
      const int64_t end = std::min(first + round, prompts.size());
      Answers to_send;
      int64_t done = first;
      complete_share(prompts, first, end, [&](int64_t row, Answer answer) {
        if (bar) {
          bar->clear();
          printer_.print_in_order({{row, std::move(answer)}});
          // The first rank's share stands for those of the others.
          done = std::min(done + data_ranks(), end);
          bar->update(static_cast<double>(done), "");
        } else if (model_.mesh.index(Axis::tensor) == 0) {
          to_send[row] = std::move(answer);
        }
      });
      const std::vector<std::string> shares = world_.exchange(pack_answers(to_send));
      if (!bar) continue;
      bar->clear();
      printer_.print_in_order(unpack_answers(shares));
    }
  }

  void answer_once(Dialogue& dialogue, const std::string& question) {
    answer(dialogue.prompt_for(question), 0);
  }

  void chat(Dialogue& dialogue) {
    if (is_first()) notice("type a message and press Enter; Ctrl-D ends the chat");
    for (int64_t turn = 0;;) {
      const std::optional<std::string> line = next_line();
      if (!line) break;
      if (trim(*line).empty()) continue;
      std::vector<int32_t> prompt;
      try {
        prompt = dialogue.prompt_for(*line);
      } catch (const Refusal& cause) {
        if (is_first()) print_notice(cause.what());
        continue;
      }
      dialogue.remember(*line, answer(prompt, turn++));
    }
    if (is_first()) printer_.withdraw_invitation();
  }

 private:
  bool is_first() const { return world_.rank() == 0; }
  int64_t data_ranks() const { return model_.mesh.shape().data_ranks(); }

  // Answers this data rank's rows among those from `first` to `end`.
  void complete_share(const Examples& prompts, int64_t first, int64_t end,
                      const std::function<void(int64_t row, Answer)>& on_answer) {
    std::vector<int64_t> rows;
    std::vector<Request> requests;
    for (int64_t row = first + model_.mesh.index(data_axes); row < end; row += data_ranks()) {
      rows.push_back(row);
      requests.push_back({prompts.input_ids(row), {key_.fold(row)}});
    }
    sample(model_, requests, options_, [&](size_t request, std::vector<Completion> done) {
      require_numbers(done.front());
      on_answer(rows[request], {std::move(done.front().ids), done.front().has_stopped});
    });
  }

  // Prints the completion as it comes, and returns its text on all ranks.
  std::string answer(const std::vector<int32_t>& prompt, int64_t turn) {
    std::vector<Request> requests;
    if (model_.mesh.index(data_axes) == 0) requests.push_back({prompt, {key_.fold(turn)}});
    SamplerOptions options = options_;
    options.on_token = [&](size_t /*request*/, size_t /*sample*/, int32_t id) {
      if (is_first() && std::ranges::count(options_.stop_tokens, id) == 0) printer_.stream(id);
    };
    Answer whole;
    sample(model_, requests, options, [&](size_t /*request*/, std::vector<Completion> done) {
      whole = {std::move(done.front().ids), done.front().has_stopped};
      require_numbers(done.front());
    });
    return world_.from_first([&] {
      printer_.print(whole);
      return printer_.text_of(whole);
    });
  }

  static void require_numbers(const Completion& completion) {
    if (std::ranges::none_of(completion.log_probs, [](float x) { return std::isnan(x); })) return;
    refuse("the model's logits are not finite; use --mixed_precision no, or undamaged weights");
  }

  // Empty at the end of the input. All ranks keep beating while the user thinks.
  std::optional<std::string> next_line() {
    if (is_first()) printer_.invite();
    for (;;) {
      model_.agent.heartbeat().enter(Phase::loading, 0);
      std::string line = world_.from_first([&] { return reader_.poll(); });
      if (line == LineReader::end_of_input) return std::nullopt;
      if (line.empty()) continue;
      line.pop_back();
      return line;
    }
  }

  ServedModel model_;
  Group& world_;
  SamplerOptions options_;
  RandomKey key_;
  Printer& printer_;
  LineReader reader_;
};

}  // namespace

int generate(Agent& agent, const JobSpec& job, const GenerationSpec& spec, const Inputs& inputs) {
  const LoadedModel loaded(agent, job, inputs);
  const ServedModel served = loaded.model.served();

  std::optional<TokenizerFiles> files;
  if (fs::exists(inputs.model_folder / "tokenizer.json")) {
    files.emplace(inputs.model_folder, job.data.chat_template);
  }
  Printer printer(files ? &*files : nullptr, spec.prints_json);
  Generator generator(served,
                      {.sampling = spec.sampling,
                       .stop_tokens = inputs.stop_tokens,
                       .cache_bytes = loaded.plan.cache_bytes,
                       .batch_tokens = loaded.plan.batch_tokens},
                      job.seed, printer);
  if (!inputs.train_examples.empty()) {
    generator.complete_rows(Examples(inputs.train_examples));
  } else {
    Dialogue dialogue(files.value(), served.config, job.data, spec.system);
    spec.prompt ? generator.answer_once(dialogue, *spec.prompt) : generator.chat(dialogue);
  }
  printer.note_cuts();
  return 0;
}

}  // namespace xlaunch
