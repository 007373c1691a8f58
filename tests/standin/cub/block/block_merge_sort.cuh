// CUB's block sort, as far as kernels use it. One thread does the work.
#pragma once

namespace cub {

template <class Key, int THREADS, int EACH> class BlockMergeSort {
  public:
    struct TempStorage {
        Key keys[THREADS * EACH];
    };

    explicit BlockMergeSort(TempStorage& storage) : keys(storage.keys) {}

    // Afterwards, thread t has the keys from rank t * EACH on. Equal keys may change places.
    template <class Less> void Sort(Key (&own)[EACH], Less less) {
        for (int i = 0; i < EACH; ++i) keys[threadIdx.x * EACH + i] = own[i];
        __syncthreads();
        if (threadIdx.x == 0) shell_sort(less);
        __syncthreads();
        for (int i = 0; i < EACH; ++i) own[i] = keys[threadIdx.x * EACH + i];
    }

  private:
    template <class Less> void shell_sort(Less less) {
        for (int step = 364; step; step /= 3) {
            for (int i = step; i < THREADS * EACH; ++i) {
                const Key key = keys[i];
                int at = i;
                for (; at >= step && less(key, keys[at - step]); at -= step) {
                    keys[at] = keys[at - step];
                }
                keys[at] = key;
            }
        }
    }

    Key* keys;
};

}  // namespace cub
