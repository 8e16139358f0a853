// What the package `xlaunch` calls, as torch.classes.xlaunch. Going through Torch's own registry
// keeps Python's headers, and so its version, out of the build.

#include <c10/core/InferenceMode.h>
#include <malloc.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "env/base/error.h"
#include "env/machine/cuda.h"
#include "runtime/gpu/gpu.h"
#include "runtime/job/plan/schedule.h"
#include "runtime/kernels/gpu_table.h"
#include "runtime/python/sharded_module.h"
#include "runtime/script/script_job.h"

namespace xlaunch {
namespace {

// Runs the engine outside the script's autograd and autocast. Python gets every error as a
// RuntimeError, so a refusal is told by its first word.
template <class Body>
auto as_engine(const Body& body) {
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard plain;
  const c10::impl::ExcludeDispatchKeyGuard own_types(c10::autocast_dispatch_keyset);
  try {
    return body();
  } catch (const Refusal& refusal) {
    fail("refused: {}", refusal.what());
  }
}

struct Job : torch::CustomClassHolder {
  Job(const std::string& launch, const std::string& from_script, bool speaks)
      : spec(as_engine([&] {
          return ScriptLaunch::parse(launch).settle(Json::parse(from_script), speaks);
        })) {}

  std::string settings() const { return describe_settings(spec).dump(); }

  std::vector<double> learning_rates(int64_t steps) const {
    const Schedule schedule = as_engine([&] { return make_schedule(spec.schedule, steps); });
    std::vector<double> rates;
    for (int64_t step = 0; step <= steps; ++step) rates.push_back(schedule(step));
    return rates;
  }

  JobSpec spec;
};

struct Planned : torch::CustomClassHolder {
  Planned(const c10::intrusive_ptr<Job>& job, const std::string& outline, int64_t card_bytes)
      : plan(as_engine([&] {
          return ScriptPlan(ModuleOutline::parse(Json::parse(outline)), job->spec,
                            ScriptWorld::instance().machine(card_bytes));
        })) {}

  std::string describe() const {
    const MeshShape& mesh = plan.layout.mesh;
    return Json{{"text", plan.describe()},
                {"strategy", name_of(plan.layout.strategy)},
                {"dp_replicate_size", mesh.replicate},
                {"dp_shard_size", mesh.shard},
                {"tp_size", mesh.tensor},
                {"ep_size", mesh.expert},
                {"memory_bytes", plan.memory.total()},
                {"why_not_native", plan.module.why_not_native},
                {"logit_cap", plan.module.native ? plan.module.native->logit_cap : 0},
                {"groups", plan.groups()}}
        .dump();
  }

  ScriptPlan plan;
};

struct Module : torch::CustomClassHolder {
  Module(const c10::intrusive_ptr<Planned>& planned, const std::string& groups)
      : module(as_engine([&] {
          return std::make_shared<ShardedModule>(
              planned->plan, Json::parse(groups).get<std::map<std::string, std::string>>());
        })) {}

  std::shared_ptr<ShardedModule> module;
};

// A method of Module that calls `method` on the part that `part` gives.
template <auto part, auto method, class Result, class... Args>
struct Forwarded {
  Result operator()(const c10::intrusive_ptr<Module>& self, std::decay_t<Args>... args) const {
    return as_engine([&] { return ((*self->module.*part)().*method)(std::move(args)...); });
  }
};

template <auto part, auto method, class Owner, class Result, class... Args>
Forwarded<part, method, Result, Args...> forward_to(Result (Owner::* /*unused*/)(Args...)) {
  return {};
}

template <auto part, auto method, class Owner, class Result, class... Args>
Forwarded<part, method, Result, Args...> forward_to(Result (Owner::* /*unused*/)(Args...) const) {
  return {};
}

template <auto method>
const auto of_module = forward_to<&ShardedModule::self, method>(method);
template <auto method>
const auto of_weights = forward_to<&ShardedModule::weights, method>(method);
template <auto method>
const auto of_gradients = forward_to<&ShardedModule::gradients, method>(method);
template <auto method>
const auto of_native = forward_to<&ShardedModule::native, method>(method);

// `capability` is a CUDA card's major compute capability, or else 0.
void open_world(const std::string& control, const std::string& depot, int64_t node,
                const std::string& device_name, int64_t capability) {
  const c10::Device device(device_name);
  as_engine([&] { ScriptWorld::open(control, depot, node, device); });
  if (!device.is_cuda()) return;
  if (built_with_cuda()) {
    as_engine([&] { gpu::bind(device.index()); });
    return;
  }
  using enum kernels::AttentionKernel;
  kernels::KernelTable& table = kernels::kernels_of(device);
  capability >= 8 ? kernels::use_fused_attention<flash_if_possible>(table)
                  : kernels::use_fused_attention<memory_efficient>(table);
  table.lacks_grouped_product = capability < 9;
}

std::vector<int64_t> most(const std::vector<int64_t>& own) {
  return as_engine([&] { return ScriptWorld::instance().most(own); });
}

// The whole tensors that a model was made with came from malloc, which keeps what it has had.
void return_free_memory() {
  ::malloc_trim(0);
}

}  // namespace

TORCH_LIBRARY(xlaunch, library) {
  library.def("open_world", open_world);
  library.def("most", most);
  library.def("return_free_memory", return_free_memory);
  library.class_<Job>("Job")
      .def(torch::init<std::string, std::string, bool>())
      .def("settings", &Job::settings)
      .def("learning_rates", &Job::learning_rates);
  library.class_<Planned>("Plan")
      .def(torch::init<c10::intrusive_ptr<Job>, std::string, int64_t>())
      .def("describe", &Planned::describe);
  library.class_<Module>("Module")
      .def(torch::init<c10::intrusive_ptr<Planned>, std::string>())
      .def("begin_forward", of_module<&ShardedModule::begin_forward>)
      .def("enter", of_module<&ShardedModule::enter>)
      .def("leave", of_module<&ShardedModule::leave>)
      .def("end_forward", of_module<&ShardedModule::end_forward>)
      .def("begin_backward", of_module<&ShardedModule::begin_backward>)
      .def("end_backward", of_module<&ShardedModule::end_backward>)
      .def("is_going_back", of_module<&ShardedModule::is_going_back>)
      .def("begin_change", of_module<&ShardedModule::begin_change>)
      .def("end_change", of_module<&ShardedModule::end_change>)
      .def("take", of_weights<&ModuleWeights::take>)
      .def("let_go", of_weights<&ModuleWeights::let_go>)
      .def("replace", of_weights<&ModuleWeights::replace>)
      .def("copy_to_host", of_weights<&ModuleWeights::copy_to_host>)
      .def("part_from_views", of_weights<&ModuleWeights::part_from_views>)
      .def("is_resident", of_weights<&ModuleWeights::is_resident>)
      .def("is_shown", of_weights<&ModuleWeights::is_shown>)
      .def("piece", of_weights<&ModuleWeights::piece>)
      .def("cut", of_weights<&ModuleWeights::cut>)
      .def("shelve", of_weights<&ModuleWeights::shelve>)
      .def("read_shelf", of_weights<&ModuleWeights::read_shelf>)
      .def("lend", of_weights<&ModuleWeights::lend>)
      .def("overwrite", of_weights<&ModuleWeights::overwrite>)
      .def("add_gradient", of_gradients<&ModuleGradients::add>)
      .def("has_gradient", of_gradients<&ModuleGradients::has>)
      .def("drop_gradient", of_gradients<&ModuleGradients::drop>)
      .def("gradient_piece", of_gradients<&ModuleGradients::piece>)
      .def("note_gradient_change", of_gradients<&ModuleGradients::note_change>)
      .def("scale_gradient", of_gradients<&ModuleGradients::scale>)
      .def("gradient_norms", of_gradients<&ModuleGradients::norms>)
      .def("lend_gradient", of_gradients<&ModuleGradients::lend>)
      .def("overwrite_gradient", of_gradients<&ModuleGradients::overwrite>)
      .def("gather", of_gradients<&ModuleGradients::gather>)
      .def("read_batch", of_native<&NativeCalls::read>)
      .def("is_noisy", of_native<&NativeCalls::is_noisy>)
      .def("native_forward", of_native<&NativeCalls::forward>)
      .def("weigh_call", of_native<&NativeCalls::weigh>)
      .def("forget_call", of_native<&NativeCalls::forget>);
}

}  // namespace xlaunch
