#include <catch2/catch_test_macros.hpp>

#include "launcher/cluster/scheduler.h"
#include "launcher/options/flag_table.h"
#include "launcher/options/flags.h"
#include "launcher/options/options.h"
#include "launcher/options/program.h"
#include "runtime/job/import/accelerate_file.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch.h"

namespace xlaunch::test {
namespace {

LaunchOptions resolve(const Arguments& arguments) {
  Settings flags;
  take_leading_flags(arguments, flags);
  if (!flags.contains("config_file")) flags["cpu"] = {"true", "--cpu"};
  return resolve_launch_options(flags);
}

TEST_CASE("flags take dashes, underscores, prefixes and booleans, and stop at the program") {
  Settings flags;
  CHECK(take_leading_flags({"--nproc=3", "--rdzv-id", "a", "-t3", "--cpu", "True", "--debug=false",
                            "-m", "x", "--r"},
                           flags) == Arguments{"x", "--r"});
  CHECK(flags.at("nproc_per_node").value == "3");
  CHECK(flags.at("rdzv_id").value == "a");
  CHECK(flags.at("tee").value == "3");
  CHECK(is_switched_on(flags, "cpu"));
  CHECK_FALSE(is_switched_on(flags, "debug"));
  CHECK(take_leading_flags({"--no-python", "true", "x"}, flags) == Arguments{"true", "x"});
  CHECK(take_leading_flags({"--standalone", "false"}, flags) == Arguments{"false"});
}

TEST_CASE("values and the program's words arrive as they were written") {
  const Arguments odd = {"", "[a,b]", "[]", "[[aa]]", "{}", "%%", "++", "a=b", "-1", "-x=1", "-m"};
  for (const std::string& word : odd) {
    CAPTURE(word);
    for (const Arguments& line : {Arguments{"--role", word, "x"}, {"--role=" + word, "x"}}) {
      Settings flags;
      CHECK(take_leading_flags(line, flags) == Arguments{"x"});
      CHECK(flags.at("role").value == word);
    }
  }
  Arguments program = {"x", "--cpu", "--role=", "--", "--help"};
  program.insert(program.begin() + 1, odd.begin(), odd.end());
  for (Arguments line : {Arguments{}, {"--"}, {"--debug"}, {"--debug", "--"}}) {
    line.insert(line.end(), program.begin(), program.end());
    Settings flags;
    CHECK(take_leading_flags(line, flags) == program);
    CHECK_FALSE(flags.contains("cpu"));
  }
}

TEST_CASE("a command keeps all but the exact launch flags") {
  Settings flags;
  CHECK(take_launch_flags({"a.yaml", "--num-processes", "2", "--max", "5", "--cpu",
                           "--gradient_accumulation_steps", "4"},
                          flags) ==
        Arguments{"a.yaml", "--max", "5", "--gradient_accumulation_steps", "4"});
  CHECK(flags.size() == 2);
}

TEST_CASE("bad flags are refused by name, with a remedy") {
  CHECK_REFUSED(resolve({"--num_proceses", "2"}), "did you mean --num_processes?");
  CHECK_REFUSED(resolve({"--rdzv", "a"}), "could be --rdzv_backend or");
  CHECK_REFUSED(resolve({"--nnodes"}), "--nnodes needs a value");
  CHECK_REFUSED(resolve({"--role", "--cpu", "x"}), "--role needs a value; write --role NAME");
  CHECK_REFUSED(resolve({"--debug", "---x"}), "unknown flag ---x");
  CHECK_REFUSED(resolve({"--a,b"}), "unknown flag --a,b");
  CHECK_REFUSED(resolve({"--nproc_per_node=0"}),
                "--nproc_per_node=0 must be a whole number from 1 to 1024");
  CHECK_REFUSED(resolve({"--nnodes=3:2"}), "MIN above MAX");
  CHECK_REFUSED(resolve({"--nnodes=2", "--num_machines=3"}), "are the same setting");
  CHECK_REFUSED(resolve({"--nnodes=2", "--node_rank=2"}), "--node_rank=2 is outside a job of 2");
  CHECK_REFUSED(resolve({"--nnodes=2", "--master_port=0"}), "other nodes cannot know");
  CHECK_REFUSED(resolve({"--num_machines=2", "--num_processes=3"}),
                "does not divide among them; use 4");
  CHECK_REFUSED(resolve({"--num_processes=4", "--nproc_per_node=2"}),
                "is not --nproc_per_node=2 times 1");
  CHECK_REFUSED(resolve({"--tpu"}), "--tpu cannot be honoured");
  CHECK_REFUSED(resolve({"--logs_specs=mine"}), "--logs_specs=mine cannot be honoured");
  CHECK_REFUSED(resolve({"--tee=0:4"}), "--tee=0:4 must be");
  CHECK_REFUSED(resolve({"--rdzv_conf=join_timeot=3"}), "did you mean join_timeout?");
  CHECK_REFUSED(resolve({"--rdzv_conf=protocol=https"}), "protocol=https must be one of http");
  CHECK_REFUSED(resolve({"--rdzv_endpoint=a b:1"}), "does not name a host");
  CHECK_REFUSED(resolve({"--shutdown_timeout=nan"}), "must be a number of seconds");
  CHECK_REFUSED(resolve({"--signals_to_handle=SIGKILL"}), "names SIGKILL");
}

TEST_CASE("endpoints take names, IPv6 and each backend's usual port") {
  const auto endpoint = [](const std::string& backend, const std::string& text) {
    return resolve({"--nnodes=2", "--rdzv_backend", backend, "--rdzv_endpoint", text})
        .rendezvous.endpoints.back()
        .text();
  };
  CHECK(endpoint("static", "a.b") == "a.b:29500");
  CHECK(endpoint("c10d", "[::1]") == "[::1]:29400");
  CHECK(endpoint("c10d", "[::1]:7") == "[::1]:7");
  CHECK(endpoint("etcd", "a:1,http://b") == "b:2379");
}

TEST_CASE("arguments are expanded as by Python's string.Template") {
  CHECK(substitute("${local_rank} $local_rank. $$local_rank $local_ranks ${other} ${local_rank $",
                   {{"local_rank", "3"}}) ==
        "3 3. $local_rank $local_ranks ${other} ${local_rank $");
}

TEST_CASE("a flag overrides accelerate's file, which remembers its lines") {
  const Scratch scratch;
  const auto path = scratch.write("a.yaml",
                                  "distributed_type: FSDP\nnum_processes: 8\nfp16: true\n"
                                  "fsdp_config:\n  fsdp_backward_prefetch_policy: BACKWARD_PRE\n"
                                  "  offload_params: true\n");
  const LaunchOptions options = resolve({"--config_file", path, "--nproc_per_node=3"});
  CHECK(options.local_workers == 3);
  CHECK(options.mixed_precision->value == "fp16");
  CHECK(options.needs_gpus->source == path.string() + ":1: distributed_type");
  CHECK(options.training.at("fsdp_backward_prefetch").value == "BACKWARD_PRE");
  CHECK(options.training.at("fsdp_offload_params").to_bool());
  CHECK_FALSE(resolve({"--config_file", path, "--cpu"}).needs_gpus);
}

TEST_CASE("accelerate's file reads the same however it was saved") {
  const Scratch scratch;
  for (const std::string& content : std::vector<std::string>{
           "\ufeffdistributed_type: 'NO'  \r\nnum_processes: 2 # two\r\n\r\n",
           "---\ndistributed_type: no\nnum_processes: \"2\"\n...\n",
           "distributed_type: NO\rnum_processes: 2\r", "distributed_type: NO\nnum_processes: 2.0\n",
           "{\n\t\"distributed_type\": \"NO\",\n\t\"num_processes\": 2\n}"}) {
    const Settings settings =
        read_accelerate_file(scratch.write("a.yaml", content), launch_flags());
    CHECK(settings.size() == 1);
    CHECK(settings.at("num_processes").to_int(1, 8) == 2);
  }
}

TEST_CASE("a broken accelerate file is refused with its place") {
  const Scratch scratch;
  const auto read = [&](const std::string& content) {
    read_accelerate_file(scratch.write("a.yaml", content), launch_flags());
  };
  CHECK_REFUSED(read(""), "holds no `key: value` lines");
  CHECK_REFUSED(read("num_processes: 2"), "has no distributed_type");
  CHECK_REFUSED(read("distributed_type: NO\nnum_proceses: 2"),
                "a.yaml:2: num_proceses is not a key of accelerate's; did you mean num_processes?");
  CHECK_REFUSED(read("fsdp_config:\n\tfsdp_version: 2"), "a.yaml:2: indented with a tab");
  CHECK_REFUSED(read("fsdp_config:\n\u00a0 fsdp_version: 2"), "a.yaml:2: indented with no-break");
  CHECK_REFUSED(read("distributed_type: XLA"), "a.yaml:1: distributed_type=XLA cannot be honoured");
  CHECK_REFUSED(read("distributed_type: [NO\n"), "broken YAML");
  CHECK_REFUSED(read("```yaml\ndistributed_type: NO\n```\n"), "a.yaml:1:1: broken YAML");
  CHECK_REFUSED(read("distributed_type: NO\n---\nnum_processes: 2"), "a second YAML document");
  CHECK_REFUSED(read("gpu_ids: &a [*a]\n"), "nested list");
  CHECK_REFUSED(read("gpu_ids: " + std::string(100000, '[')), "nested too deeply");
  CHECK_REFUSED(read(std::string(300000, '#')), "larger than the limit");
}

}  // namespace
}  // namespace xlaunch::test
