// Counts a batch of events into frames in one launch.
//
// A block owns TILE cells of one frame. It counts that frame's events in shared memory and then writes its
// cells once, so the output needs no clearing and no atomics, and narrow types saturate exactly.
//
// Compile with COORD (the type of x and y), OUT (the output's type) and TILE defined. The grid is
// (recordings * frames, ceil(cells / TILE)).
extern "C" __global__ void count_events(
    const COORD* __restrict__ x,
    const COORD* __restrict__ y,
    const unsigned char* __restrict__ p,
    const long long* __restrict__ windows,  // [recordings, frames, 2]: each frame's events in x, y and p
    unsigned height,
    unsigned width,
    unsigned y_step,
    unsigned x_step,
    unsigned p_step,
    unsigned limit,
    OUT* __restrict__ out,  // [recordings, frames, cells]
    int* outside) {         // set to 1 if an event is off the sensor
  __shared__ unsigned tally[TILE];
  const unsigned cells = 2 * height * width;
  const unsigned first = blockIdx.y * TILE;
  const unsigned owned = cells - first < TILE ? cells - first : TILE;

  for (unsigned i = threadIdx.x; i < owned; i += blockDim.x) tally[i] = 0;
  __syncthreads();

  const long long* window = windows + 2ull * blockIdx.x;
  const long long end = window[1];
  for (long long i = window[0] + threadIdx.x; i < end; i += blockDim.x) {
    // As unsigned numbers, negative coordinates and cells before the tile are too large as well.
    const unsigned column = x[i], row = y[i];
    if (column >= width || row >= height) {
      atomicOr(outside, 1);
      continue;
    }
    const unsigned cell = row * y_step + column * x_step + (p[i] ? p_step : 0) - first;
    if (cell < owned) atomicAdd(&tally[cell], 1u);
  }
  __syncthreads();

  OUT* target = out + (unsigned long long)blockIdx.x * cells + first;
  for (unsigned i = threadIdx.x; i < owned; i += blockDim.x) {
    target[i] = (OUT)(tally[i] < limit ? tally[i] : limit);
  }
}
