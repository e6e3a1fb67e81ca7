// Blocks start in random order, and a few are under way at once. A random warp runs for a random
// while, often as far as the next barrier, and its lanes take their turns in random order. Shared
// memory starts as NaN. So a missing barrier gives wrong results, and does so at once.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "tests/emulator/scheduler.h"
#include "tests/emulator/warp_operations.h"

namespace emulator {

const Thread* running;

namespace {

constexpr int kResidentBlocks = 3;
constexpr size_t kStackBytes = 256 << 10;

// The compiler's own setjmp is many times faster than swapcontext, and AddressSanitizer ignores it.
using Place = void* [5];
[[noreturn, gnu::noinline]] void jump(Place place) { __builtin_longjmp(place, 1); }

struct Fiber : Thread {
  Place start, paused;
  Call* call;  // null until it has started
};

// The state of the launch.
const Launch* launch;
const char* fault;
Place scheduler;
Fiber* turns[kLanes];
int n_turns;
std::minstd_rand dice;

[[noreturn]] void pass_on() {
  if (n_turns == 0) jump(scheduler);
  Fiber* next = turns[--n_turns];
  running = next;
  jump(next->call ? next->paused : next->start);
}

Fiber& this_fiber() { return *static_cast<Fiber*>(const_cast<Thread*>(running)); }

void fiber_main() {
  if (!__builtin_setjmp(this_fiber().start)) jump(scheduler);
  launch->kernel(launch->args);
  Call exit = {Operation::kExit};
  meet(exit);
}

Fiber* new_fiber() {
  // Stacks are staggered, or their tops would all fall in one set of the cache.
  const size_t n_bytes = kStackBytes - 64 * (dice() % 1024);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
      n_bytes};
  makecontext(&context, fiber_main, 0);
  running = new Fiber;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
  return &this_fiber();
}

// Fibers are made once and used again, from their start.
Fiber* fiber_numbered(size_t number) {
  static std::vector<Fiber*> fibers;
  while (fibers.size() <= number) fibers.push_back(new_fiber());
  return fibers[number];
}

struct Warp {
  Fiber* lanes[kLanes];
  Operation state = Operation::kSyncWarp;

  bool can_run() const { return state != Operation::kBarrier && state != Operation::kExit; }

  // Takes each lane to its next meeting.
  [[gnu::noinline]] void step() {
    const uint32_t first = dice(), stride = dice() | 1;
    for (n_turns = 0; n_turns < kLanes; ++n_turns)
      turns[n_turns] = lanes[(first + n_turns * stride) % kLanes];
    if (!__builtin_setjmp(scheduler)) pass_on();
    if (!fault) settle();
  }

  [[gnu::noinline]] void settle() {
    Call* calls[kLanes];
    state = lanes[0]->call->operation;
    for (int lane = 0; lane < kLanes; ++lane) {
      calls[lane] = lanes[lane]->call;
      if (calls[lane]->operation != state) fault = "the lanes of a warp have diverged";
    }
    if (!fault) carry_out(calls);
  }
};

class Block {
 public:
  Block(int seat, uint32_t number) : warps_(launch->n_threads / kLanes) {
    // Of the exact size, so that AddressSanitizer sees where it ends.
    shared_.assign(launch->shared_bytes, 0xFF);
    for (uint32_t thread = 0; thread < launch->n_threads; ++thread) {
      Fiber* fiber = fiber_numbered(seat * launch->n_threads + thread);
      static_cast<Thread&>(*fiber) = {{thread}, {number}, {launch->n_blocks}, shared_.data()};
      fiber->call = nullptr;
      warps_[thread / kLanes].lanes[thread % kLanes] = fiber;
    }
  }

  // Lets one warp run for a while. Returns false once the block has ended.
  bool run_a_while() {
    std::vector<Warp*> ready;
    for (Warp& warp : warps_)
      if (warp.can_run()) ready.push_back(&warp);
    if (ready.empty()) return pass_barrier();
    Warp& warp = *ready[dice() % ready.size()];
    for (int left = 1 << dice() % 16; left > 0 && warp.can_run() && !fault; --left) warp.step();
    return true;
  }

 private:
  bool pass_barrier() {
    const Operation first = warps_[0].state;
    for (Warp& warp : warps_) {
      if (warp.state != first) fault = "only some warps of a block have reached a barrier";
      warp.state = Operation::kSyncWarp;
    }
    return first == Operation::kBarrier;
  }

  std::vector<Warp> warps_;
  std::vector<unsigned char> shared_;
};

}  // namespace

void meet(Call& call) {
  this_fiber().call = &call;
  if (!__builtin_setjmp(this_fiber().paused)) pass_on();
}

void fail(const char* reason) {
  fault = reason;
  jump(scheduler);
}

const char* run(const Launch& what) {
  launch = &what;
  fault = nullptr;
  std::vector<uint32_t> waiting(what.n_blocks);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::shuffle(waiting.begin(), waiting.end(), dice);
  std::unique_ptr<Block> seats[kResidentBlocks];
  for (uint32_t n_ended = 0; n_ended < what.n_blocks && !fault;) {
    const int seat = dice() % kResidentBlocks;
    if (!seats[seat] && !waiting.empty()) {
      seats[seat] = std::make_unique<Block>(seat, waiting.back());
      waiting.pop_back();
    }
    if (seats[seat] && !seats[seat]->run_a_while()) {
      seats[seat].reset();
      ++n_ended;
    }
  }
  return fault;
}

}  // namespace emulator

// Kernels are compiled with -fsanitize=alignment, since a GPU faults where a CPU does not care.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  emulator::fail("misaligned address");
}
