// Runs CUDA kernels on the CPU, one launch for each request on stdin.
//
// Each array gets an allocation of exactly its size, so AddressSanitizer sees every overrun. A
// warp's lanes are coroutines that meet at each shuffle or ballot. SOURCE names the .cu file, and
// KERNELS lists its kernels as KERNEL(name).

#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#define __global__
#define __device__

namespace {

constexpr int LANES = 32;
struct { unsigned x; } threadIdx, blockIdx, blockDim;

struct Lane {
  ucontext_t context;
  char stack[1 << 15];
  bool finished;
  int line;
  double offer;
} lanes[LANES];
ucontext_t warp;
double offers[LANES];
void (*kernel)();

[[noreturn]] void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  _Exit(1);
}

// Waits until every lane has offered a value.
const double* meet(unsigned mask, double value, int line) {
  if (mask != 0xffffffffu) fail("only whole warps can meet");
  Lane& lane = lanes[threadIdx.x % LANES];
  lane.offer = value;
  lane.line = line;
  // swapcontext would make AddressSanitizer warn, and clear its notes on the whole stack.
  volatile bool resumed = false;
  getcontext(&lane.context);
  if (!resumed) {
    resumed = true;
    setcontext(&warp);
  }
  return offers;
}

double __shfl_sync(unsigned mask, double value, int from, int line = __builtin_LINE()) {
  return meet(mask, value, line)[from];
}

double __shfl_xor_sync(unsigned mask, double value, int bits, int line = __builtin_LINE()) {
  const double* values = meet(mask, value, line);
  return values[threadIdx.x % LANES ^ bits];
}

unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const double* votes = meet(mask, vote, line);
  unsigned bits = 0;
  for (int lane = 0; lane < LANES; ++lane) bits |= unsigned(votes[lane] != 0) << lane;
  return bits;
}

int __ffs(int bits) { return __builtin_ffs(bits); }

double __longlong_as_double(long long bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

void start_lane() {
  kernel();
  lanes[threadIdx.x % LANES].finished = true;
  setcontext(&warp);
}

void resume(Lane& lane) {
  volatile bool back = false;
  getcontext(&warp);
  if (!back) {
    back = true;
    setcontext(&lane.context);
  }
}

void run_warp(unsigned first) {
  for (Lane& lane : lanes) {
    if (!lane.context.uc_stack.ss_sp) getcontext(&lane.context);
    lane.context.uc_stack = {lane.stack, 0, sizeof lane.stack};
    lane.finished = false;
    makecontext(&lane.context, start_lane, 0);
  }
  while (!lanes[0].finished) {
    // Last lane first, which upsets code that counts on an order that a GPU does not promise.
    for (int at = LANES; at--;) {
      threadIdx.x = first + at;
      resume(lanes[at]);
    }
    for (int at = 0; at < LANES; ++at) {
      const Lane& lane = lanes[at];
      if (lane.finished != lanes[0].finished || (!lane.finished && lane.line != lanes[0].line))
        fail("the lanes of a warp diverged at a shuffle or ballot");
      offers[at] = lane.offer;
    }
  }
}

void receive(void* into, size_t size) {
  if (size && fread(into, size, 1, stdin) != 1) _Exit(0);
}

struct Argument {
  long long is_array, is_float, item_size, size;
  char* bytes;
} arguments[32];
struct { long long name_size, blocks, threads, count; } request;

// A real launch checks none of this, and would read the bytes as whatever the kernel expects.
template <typename Parameter>
Parameter take(size_t at) {
  using Item = std::remove_pointer_t<Parameter>;
  const Argument& given = arguments[at];
  if (given.is_array != std::is_pointer_v<Parameter> || given.item_size != sizeof(Item) ||
      given.is_float != std::is_floating_point_v<Item>)
    fail(("argument " + std::to_string(at) + " has the wrong type").c_str());
  if constexpr (std::is_pointer_v<Parameter>) return (Parameter)given.bytes;
  else return *(Parameter*)given.bytes;
}

template <typename... Parameters, size_t... At>
void call(void (*function)(Parameters...), std::index_sequence<At...>) {
  function(take<Parameters>(At)...);
}

template <typename... Parameters>
void call(void (*function)(Parameters...)) {
  if (request.count != sizeof...(Parameters)) fail("wrong number of arguments");
  call(function, std::index_sequence_for<Parameters...>());
}

}  // namespace

#include SOURCE

int main() {
  for (;;) {
    receive(&request, sizeof request);
    std::string name(request.name_size, ' ');
    receive(name.data(), name.size());
    for (int at = 0; at < request.count; ++at) {
      Argument& each = arguments[at];
      receive(&each, 4 * sizeof(long long));
      receive(each.bytes = (char*)malloc(each.size), each.size);
    }
#define KERNEL(function) if (name == #function) kernel = [] { call(function); };
    KERNELS
    if (request.blocks < 1 || request.threads > 1024 || request.threads % LANES) fail("bad grid");
    blockDim.x = request.threads;
    for (blockIdx.x = request.blocks; blockIdx.x--;)
      for (unsigned first = 0; first < blockDim.x; first += LANES) run_warp(first);
    for (int at = 0; at < request.count; ++at) {
      fwrite(arguments[at].bytes, 1, arguments[at].size, stdout);
      free(arguments[at].bytes);
    }
    fflush(stdout);
  }
}
