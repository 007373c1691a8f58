// Decompresses frames that are a chain of small LZ4 blocks, each after its length, and perhaps
// bit-shuffled. A frame has thousands of blocks, and a warp decodes each into shared memory, so
// pixels are written once and never read back. No byte of a frame is trusted: one that leads out
// of bounds marks the frame as damaged.
#include "common.cuh"

constexpr int MOST_BLOCK_BYTES = 8192, WARPS = 4;
constexpr u32 HEADER = 12, WINDOW = 32768;

struct Frame {
  const u8* content;  // aligned to 16 bytes, and padded to that
  u8* pixels;
  u32* ends;  // of each block, within the content
  u32 size, is_damaged;
};

struct alignas(16) Chunk {
  u8 bytes[16];
};

__device__ inline u32 big_endian(const u8* at) {
  return u32(at[0]) << 24 | u32(at[1]) << 16 | u32(at[2]) << 8 | at[3];
}

// A block's place follows from the one before. One thread walks that chain, but through a window
// in shared memory, where a hop takes a tenth as long. `tail` bytes follow the last block.
extern "C" __global__ void __launch_bounds__(THREADS)
find_blocks(Frame* frames, i64 blocks, i64 tail) {
  __shared__ Chunk window[WINDOW / 16];
  __shared__ u32 reached, found;
  const Frame frame = frames[blockIdx.x];
  u32 at = HEADER, block = 0;
  while (block < blocks && at + 4 <= frame.size) {
    u32 start = at & ~15, end = minimum(start + WINDOW, frame.size);
#pragma unroll 8
    for (u32 i = threadIdx.x; i < (end - start + 15) / 16; i += THREADS) {
      window[i] = reinterpret_cast<const Chunk*>(frame.content + start)[i];
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      while (block < blocks && at + 4 <= end) {
        at += 4 + minimum(big_endian(reinterpret_cast<u8*>(window) + (at - start)), frame.size);
        frame.ends[block++] = at;
      }
      reached = at, found = block;
    }
    __syncthreads();
    at = reached, block = found;
  }
  __syncthreads();
  if (threadIdx.x == 0) frames[blockIdx.x].is_damaged = block < blocks || at + tail != frame.size;
}

// One block, as every lane of a warp reads it.
struct Reader {
  const u8 *at, *end;
  int lane;

  // A length of 15 goes on in more bytes, up to one that isn't 255. The lanes look at 32 at once.
  __device__ int length(int begun) {
    for (bool goes_on = begun == 15; goes_on;) {
      int byte = at + lane < end ? at[lane] : 0;
      u32 stops = __ballot_sync(WHOLE_WARP, byte != 255);
      int full = stops ? __ffs(stops) - 1 : 32;
      begun += 255 * full + (stops ? __shfl_sync(WHOLE_WARP, byte, full) : 0);
      at += full + (stops != 0);
      goes_on = !stops && begun <= MOST_BLOCK_BYTES;
    }
    return begun;
  }
};

// Says whether the block is sound, and has exactly `size` bytes.
__device__ inline bool decode(Reader in, u8* out, int size) {
  for (int done = 0; in.at < in.end;) {
    int token = *in.at++, literals = in.length(token >> 4);
    if (literals > in.end - in.at || literals > size - done) return false;
    for (int i = in.lane; i < literals; i += 32) out[done + i] = in.at[i];
    in.at += literals, done += literals;
    __syncwarp();
    if (in.end - in.at < 2) return in.at == in.end && done == size;

    int offset = in.at[0] | in.at[1] << 8;
    in.at += 2;
    int length = in.length(token & 15) + 4;
    if (offset == 0 || offset > done || length > size - 5 - done) return false;
    // A match that overlaps itself repeats its first `offset` bytes, so no lane waits for another.
    const u8* pattern = out + done - offset;
    int step = offset > 32 ? 32 : 32 % offset, from = offset > 32 ? in.lane : in.lane % offset;
    for (int i = in.lane; i < length; i += 32) {
      out[done + i] = pattern[from];
      from += from + step < offset ? step : step - offset;
    }
    done += length;
  }
  return false;
}

// Bit j of byte i changes places with bit i of byte j.
__device__ inline u64 transposed(u64 bits) {
  u64 moved = (bits ^ bits >> 7) & 0x00aa00aa00aa00aa;
  bits ^= moved ^ moved << 7;
  moved = (bits ^ bits >> 14) & 0x0000cccc0000cccc;
  bits ^= moved ^ moved << 14;
  moved = (bits ^ bits >> 28) & 0x00000000f0f0f0f0;
  return bits ^ moved ^ moved << 28;
}

// A shuffled block has a plane for each bit of a pixel. A byte from each makes 8 pixels.
template <class Pixel> __device__ inline void unshuffle(const u8* planes, int size, u8* to) {
  struct alignas(sizeof(Pixel) > 1 ? 16 : 8) Eight {
    Pixel pixels[8];
  };
  int plane = size / sizeof(Eight);
  for (int i = threadIdx.x % 32; i < plane; i += 32) {
    Eight eight{};
#pragma unroll
    for (int byte = 0; byte < sizeof(Pixel); byte++) {
      u64 bits = 0;
#pragma unroll
      for (int k = 0; k < 8; k++) bits |= u64(planes[(8 * byte + k) * plane + i]) << 8 * k;
      bits = transposed(bits);
#pragma unroll
      for (int k = 0; k < 8; k++) eight.pixels[k] |= Pixel(u8(bits >> 8 * k)) << 8 * byte;
    }
    if (u64(to) % alignof(Eight) == 0) {
      reinterpret_cast<Eight*>(to)[i] = eight;
    } else {
      for (int k = 0; k < 8; k++) reinterpret_cast<Pixel*>(to)[8 * i + k] = eight.pixels[k];
    }
  }
}

// The blocks hold `body` bytes. `shuffled` is the size of a pixel, or 0 if they aren't shuffled.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
decode_blocks(Frame* frames, i64 blocks, i64 tail, i64 block_bytes, i64 body, i64 shuffled) {
  __shared__ u8 decoded[WARPS][MOST_BLOCK_BYTES];
  int lane = threadIdx.x % 32, block = blockIdx.x * WARPS + threadIdx.x / 32;
  const Frame frame = frames[blockIdx.y];
  if (block >= blocks || __any_sync(WHOLE_WARP, frame.is_damaged)) return;
  const u8* begin = frame.content + (block ? frame.ends[block - 1] : HEADER) + 4;
  const u8* end = frame.content + frame.ends[block];
  u8 *out = decoded[threadIdx.x / 32], *to = frame.pixels + block * block_bytes;
  int size = minimum(block_bytes, body - block * block_bytes);
  if (block == blocks - 1 && lane < tail) to[size + lane] = end[lane];

  bool is_stored = !shuffled && end - begin == size;
  if (!is_stored && !decode({begin, end, lane}, out, size)) {
    frames[blockIdx.y].is_damaged = true;
  } else if (shuffled == 1) {
    unshuffle<u8>(out, size, to);
  } else if (shuffled == 2) {
    unshuffle<u16>(out, size, to);
  } else if (shuffled == 4) {
    unshuffle<u32>(out, size, to);
  } else {
    for (int i = lane; i < size; i += 32) to[i] = is_stored ? begin[i] : out[i];
  }
}
