// Runs a CUDA grid on the CPU. Each thread is a fibre that runs until it meets a barrier, so one
// that lacks a barrier reads what the others have not yet written. Every other block runs its
// threads last to first.

#include <cuda_runtime_api.h>
#include <ucontext.h>

#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/kernels/cuda/context.h"

dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace {

constexpr size_t warp = 32;
constexpr size_t most_threads = 1024;

enum class State { ready, at_warp_barrier, at_block_barrier, done };

struct Fibre {
  ucontext_t context;
  State state;
  double offered;
  std::array<char, 32 << 10> stack;
};

std::array<Fibre, most_threads> fibres;
ucontext_t scheduler;
size_t running = 0;
const std::function<void()>* body = nullptr;

void pause_as(State state) {
  fibres[running].state = state;
  swapcontext(&fibres[running].context, &scheduler);
}

void run_fibre() {
  (*body)();
  pause_as(State::done);
}

// Releases the fibres from `begin` to `end`, if every one of them is at that barrier.
bool release(size_t begin, size_t end, State barrier) {
  for (size_t i = begin; i < end; ++i) {
    if (fibres[i].state != barrier) return false;
  }
  for (size_t i = begin; i < end; ++i) fibres[i].state = State::ready;
  return true;
}

// False if some threads wait at a barrier that the others never reach.
bool run_block(size_t threads, bool backwards) {
  for (size_t i = 0; i < threads; ++i) {
    Fibre& fibre = fibres[i];
    getcontext(&fibre.context);
    fibre.context.uc_stack = {.ss_sp = fibre.stack.data(), .ss_size = fibre.stack.size()};
    makecontext(&fibre.context, run_fibre, 0);
    fibre.state = State::ready;
  }
  do {
    for (size_t turn = 0; turn < threads; turn += warp) {
      const size_t first = backwards ? threads - warp - turn : turn;
      do {
        for (running = first; running < first + warp; ++running) {
          threadIdx = dim3(running % blockDim.x, running / blockDim.x);
          swapcontext(&scheduler, &fibres[running].context);
        }
      } while (release(first, first + warp, State::at_warp_barrier));
    }
  } while (release(0, threads, State::at_block_barrier));
  return release(0, threads, State::done);
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  ++queued_by_source;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  body = &thread;
  const size_t threads = blockDim.x * blockDim.y;
  if (threads == 0 || threads > most_threads || threads % warp != 0 || gridDim.x == 0 ||
      gridDim.y == 0 || gridDim.y > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  for (size_t block = 0; block < gridDim.x * gridDim.y; ++block) {
    blockIdx = dim3(block % gridDim.x, block / gridDim.x);
    if (!run_block(threads, block % 2 == 1)) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

double exchange_in_warp(double value, int distance) {
  fibres[running].offered = value;
  pause_as(State::at_warp_barrier);
  const double taken = fibres[running ^ distance].offered;
  pause_as(State::at_warp_barrier);
  return taken;
}

void __syncthreads() {
  pause_as(State::at_block_barrier);
}

namespace xlaunch::kernels::cuda {

cudaStream_t current_stream() {
  return nullptr;
}

// So few that blocks have to loop.
int processor_count() {
  return 1;
}

void check(cudaError_t status) {
  if (status == cudaErrorInvalidConfiguration) throw std::logic_error("a grid of invalid size");
  if (status == cudaErrorLaunchFailure) throw std::logic_error("a barrier that some threads miss");
}

std::shared_ptr<float> zeroed_floats(size_t count) {
  ++queued_by_source;
  const auto floats = std::make_shared<std::vector<float>>(count);
  return {floats, floats->data()};
}

}  // namespace xlaunch::kernels::cuda
