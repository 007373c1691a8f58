// What a compiled kernel and the fiber runtime know of each other.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

namespace standin {

constexpr unsigned char POISON = 0xCD;

struct Kernel {  // mirrored in driver.py
    unsigned long parameter_bytes;
    unsigned long max_threads;
    void (*run_thread)(const char* parameters);
    char* shared_begin;
    char* shared_end;
};

// What the lanes that met in a warp function brought. Valid until the caller next waits.
struct Exchange {
    unsigned lanes;
    const unsigned long long* values;
};

}  // namespace standin

#pragma GCC visibility push(default)
extern "C" {
// Runs a whole grid, and returns null or the reason why it failed. One call at a time.
const char* standin_launch(const standin::Kernel*, const char* parameters, const uint3* grid,
                           const uint3* block);
// Waits for the block's live threads, and returns how many of them voted true.
int standin_barrier(bool vote);
// Waits for the live lanes in `mask`.
standin::Exchange standin_exchange(unsigned mask, unsigned long long value);
[[noreturn]] void standin_fail(const char* reason);
}
#pragma GCC visibility pop
