// Runs a grid on the calling thread, each CUDA thread as a fiber.
//
// The schedule is legal and unkind. Blocks, warps and lanes go in a scrambled order, and a warp
// runs all the way to its next __syncthreads before another starts, so that a missing barrier
// gives a wrong answer. It is the same on every run.
#include "fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>

#pragma GCC visibility push(default)
uint3 threadIdx, blockIdx, blockDim, gridDim;
#pragma GCC visibility pop

namespace {

using u64 = unsigned long long;
using Jump = void* [5];

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned STACK_BYTES = 512 << 10;
constexpr unsigned GUARD_BYTES = 64 << 10;

struct Fiber {
    Jump start;
    Jump paused;
    void** next;  // one of the two
    uint3 index;
    unsigned mask;  // of the warp function that it waits in
    unsigned met;   // the lanes of `mask` that were live then
    u64 value;
};

// Sets of lanes. A live lane that waits for nothing can run.
struct Warp {
    unsigned live, at_barrier, at_exchange;
};

// Visits 0..size-1 once each, from the last, in strides near the golden ratio.
struct Scramble {
    u64 size, stride;

    explicit Scramble(u64 n) : size(n), stride(n * 0.618 + 1) {
        while (gcd(stride, size) != 1) ++stride;
    }
    u64 operator[](u64 i) const { return (size - 1 + i * stride) % size; }
    static u64 gcd(u64 a, u64 b) { return b ? gcd(b, a % b) : a; }
};

Fiber fibers[MAX_THREADS];
unsigned fibers_made;
Jump scheduler;

const standin::Kernel* kernel;
const char* parameters;
Fiber* fiber;  // the running one, its warp, and its lane as a bit
Warp* warp;
unsigned lane_bit;
u64 exchanged[32];
int votes, votes_counted;
char failure[512];

// The compiler's own setjmp costs a few moves, where swapcontext costs a system call. Its longjmp
// must be in another function.
[[noreturn, gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_to(void** to, void** save) {
    if (!__builtin_setjmp(save)) jump(to);
}

// Never returns, so `start` stays good: a jump there begins a new thread, whatever the last one
// left on the stack.
void fiber_main() {
    if (__builtin_setjmp(fiber->start)) {
        kernel->run_thread(parameters);
        warp->live &= ~lane_bit;
    }
    jump(scheduler);
}

[[gnu::noipa]] bool make_fiber() {
    void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) return false;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_link = nullptr;
    context.uc_stack.ss_sp = stack;
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    context.uc_stack.ss_size = STACK_BYTES - fibers_made % 128 * 320;
    makecontext(&context, fiber_main, 0);
    fiber = &fibers[fibers_made++];
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
    return true;
}

void wait_in(unsigned& waiting) {
    waiting |= lane_bit;
    fiber->next = fiber->paused;
    switch_to(scheduler, fiber->paused);
}

// Releases each group of lanes that has met in full, with the same mask.
void finish_exchanges(Fiber* lanes) {
    for (unsigned left = warp->at_exchange; left;) {
        const unsigned mask = lanes[__builtin_ctz(left)].mask;
        unsigned group = 0;
        for (unsigned rest = left; rest; rest &= rest - 1) {
            const unsigned lane = __builtin_ctz(rest);
            if (lanes[lane].mask != mask) continue;
            group |= 1u << lane;
            exchanged[lane] = lanes[lane].value;
            lanes[lane].met = mask & warp->live;
        }
        left &= ~group;
        if (group == (mask & warp->live)) warp->at_exchange &= ~group;
    }
}

// Runs the current warp until each lane has exited or is at the block's barrier.
bool run_warp(Fiber* lanes, bool backwards) {
    while (const unsigned ready = warp->live & ~warp->at_barrier & ~warp->at_exchange) {
        for (unsigned i = 0; i < 32; ++i) {
            const unsigned lane = (31 + 21 * (backwards ? 31 - i : i)) % 32;
            lane_bit = 1u << lane;
            if (!(ready & lane_bit)) continue;
            fiber = &lanes[lane];
            threadIdx = fiber->index;
            switch_to(fiber->next, scheduler);
            if (failure[0]) return false;
        }
        finish_exchanges(lanes);
    }
    if (warp->at_exchange) {
        snprintf(failure, sizeof failure,
                 "deadlock: lanes 0x%08x of warp %d wait for lanes that wait elsewhere",
                 warp->at_exchange, int(lanes - fibers) / 32);
    }
    return !failure[0];
}

bool run_block(unsigned threads, const Scramble& order, bool backwards) {
    Warp warps[MAX_THREADS / 32] = {};
    for (unsigned t = 0; t < threads; ++t) {
        warps[t / 32].live |= 1u << t % 32;
        fibers[t].next = fibers[t].start;
    }
    memset(kernel->shared_begin, standin::POISON, kernel->shared_end - kernel->shared_begin);
    // Any one order hides half of the races between two threads, so it turns at each barrier.
    for (bool live = true; live; backwards = !backwards) {
        live = false;
        votes = 0;
        for (unsigned i = 0; i < order.size; ++i) {
            const unsigned w = order[backwards ? order.size - 1 - i : i];
            warp = &warps[w];
            warp->at_barrier = 0;
            if (!run_warp(&fibers[w * 32], backwards)) return false;
            live |= warp->live != 0;
        }
        votes_counted = votes;
    }
    return true;
}

uint3 unflatten(u64 i, uint3 size) {
    return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

}  // namespace

const char* standin_launch(const standin::Kernel* launched, const char* arguments,
                           const uint3* grid, const uint3* block) {
    kernel = launched;
    parameters = arguments;
    gridDim = *grid;
    blockDim = *block;
    failure[0] = 0;
    const unsigned threads = block->x * block->y * block->z;
    while (fibers_made < threads) {
        if (!make_fiber()) return "no memory for a fiber's stack";
    }
    for (unsigned t = 0; t < threads; ++t) fibers[t].index = unflatten(t, blockDim);

    const Scramble blocks(u64(grid->x) * grid->y * grid->z), warps((threads + 31) / 32);
    for (u64 i = 0; i < blocks.size; ++i) {
        blockIdx = unflatten(blocks[i], gridDim);
        if (!run_block(threads, warps, i % 2)) return failure;
    }
    return nullptr;
}

int standin_barrier(bool vote) {
    votes += vote;
    wait_in(warp->at_barrier);
    return votes_counted;
}

standin::Exchange standin_exchange(unsigned mask, u64 value) {
    if (!(mask & lane_bit)) standin_fail("a warp function's mask leaves out the calling lane");
    fiber->mask = mask;
    fiber->value = value;
    wait_in(warp->at_exchange);
    return {fiber->met, exchanged};
}

void standin_fail(const char* reason) {
    snprintf(failure, sizeof failure, "%s, in thread (%u, %u, %u) of block (%u, %u, %u)", reason,
             threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
    jump(scheduler);
}
