// Room for the new rows that a kernel makes, whose number only the GPU knows.
//
// If more are asked for than fit, the host takes those that did, and launches the same kernels
// again with `round` one higher and all buffers as they were. So a kernel that is refused must
// note where it stopped, and go on from there.
#pragma once
#include "common.cuh"

// The start of every item. `stream` counts within the batch, and `seq` within the stream.
struct ItemHead {
  i32 row, stream;
  i64 seq;
};

struct Items {
  u8* memory;
  i64 item_bytes, capacity, round;
  u32* asked;

  // The number of a new item, or -1 if there is no room.
  __device__ int take() const {
    u32 number = atomicAdd(asked, 1u);
    return number < capacity ? int(number) : -1;
  }

  template <class Item> __device__ Item& at(i64 number) const {
    return *reinterpret_cast<Item*>(memory + number * item_bytes);
  }
};
