// Pixels, and strips of neighbouring pixels that move to and from memory as whole words.
#pragma once
#include "common.cuh"

template <class T, int C> struct Pixel {
  using Element = T;
  static constexpr int CHANNELS = C;
  T channel[C];
  // One channel stands for all, so that scalars and masks go with colour.
  __device__ T operator[](int c) const { return channel[C == 1 ? 0 : c]; }
};

template <int C, class F> __device__ inline auto each_channel(F value) {
  Pixel<decltype(value(0)), C> pixel;
#pragma unroll
  for (int c = 0; c < C; c++) pixel.channel[c] = value(c);
  return pixel;
}

// A number that is known from its type, so that a lambda can take it.
template <int N> struct Count {
  static constexpr int COUNT = N;
  __device__ constexpr operator int() const { return N; }
};
#define ONE (Count<1>{})
#define WIDE (Count<4>{})

template <class P, int N> struct Strip {
  P pixel[N];
  __device__ P operator[](int i) const { return pixel[i]; }
};

template <int N, class F> __device__ inline auto strip_of(Count<N>, F pixel) {
  Strip<decltype(pixel(0)), N> strip;
#pragma unroll
  for (int i = 0; i < N; i++) strip.pixel[i] = pixel(i);
  return strip;
}

// A wide strip's bytes, aligned for the widest access that its size allows.
template <class P> struct alignas(sizeof(P) % 2 ? 4 : sizeof(P) % 4 ? 8 : 16) Words {
  u32 word[sizeof(P) * WIDE / 4];
};

template <class P> __device__ inline Words<P> to_words(Strip<P, WIDE> strip) {
  Words<P> words;
  memcpy(&words, &strip, sizeof words);
  return words;
}

template <class P> __device__ inline Strip<P, WIDE> to_strip(Words<P> words) {
  Strip<P, WIDE> strip;
  memcpy(&strip, &words, sizeof strip);
  return strip;
}

// These two touch only the first `inside` pixels.
template <int N, class P> __device__ inline auto load_strip(Count<N> n, const P* at, int inside) {
  if constexpr (N > 1) {
    if (inside >= N && u64(at) % alignof(Words<P>) == 0) {
      return to_strip(*reinterpret_cast<const Words<P>*>(at));
    }
  }
  return strip_of(n, [&](int i) { return at[i ? minimum(i, inside - 1) : 0]; });
}

template <class P> __device__ inline void store_strip(P* at, Strip<P, WIDE> strip, int inside) {
  if (inside == WIDE && u64(at) % alignof(Words<P>) == 0) {
    *reinterpret_cast<Words<P>*>(at) = to_words(strip);
    return;
  }
#pragma unroll
  for (int i = 0; i < WIDE; i++) {
    if (i < inside) at[i] = strip[i];
  }
}
