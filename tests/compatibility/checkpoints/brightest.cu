// Each pixel's brightest value so far.
__device__ void brightest(int thread, const uint8_t* data, uint8_t* most, uint8_t* result) {
  result[thread] = most[thread] = max(most[thread], data[thread]);
}
