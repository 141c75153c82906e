// One step of L-BFGS for each of many problems: accept or reject the last step, store it, and
// choose the next by the two-loop recursion.
//
// `s` and `y` (problems, HISTORY, size) hold moves and changes of the gradient, scaled to s.y = 1.
// Unused slots are zero, and this step fills `slot`. `progress` (problems, 3) holds the loss, the
// length of the step and the initial inverse Hessian. A thread keeps to its own entries of each
// vector, so only sums pass between threads.
//
// Launch: one block of 256 threads for each problem.

constexpr int THREADS = 256;
constexpr int HISTORY = 10;

__device__ inline float block_sum(float value) {
    __shared__ float partial[THREADS / 32];
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(0xffffffffu, value, distance);
    }
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    float total = 0.0f;
    for (int warp = 0; warp < THREADS / 32; ++warp) total += partial[warp];
    __syncthreads();
    return total;
}

__device__ inline float dot(const float* a, const float* b, int size) {
    float sum = 0.0f;
    for (int at = threadIdx.x; at < size; at += THREADS) sum += a[at] * b[at];
    return block_sum(sum);
}

extern "C" __global__ void __launch_bounds__(THREADS)
lbfgs(float* x, float* gradient, float* move, float* s, float* y, double* progress,
      const double* new_losses, const float* new_gradient, int size, int slot, float sufficient,
      float back_off, float flat) {
    const int thread = threadIdx.x;
    const long long problem = blockIdx.x, first = problem * size;
    x += first, gradient += first, move += first, new_gradient += first;
    s += first * HISTORY, y += first * HISTORY, progress += 3 * problem;
    const double loss = progress[0], new_loss = new_losses[problem];
    float step = progress[1], gain = progress[2];

    float *new_s = s + (long long)slot * size, *new_y = y + (long long)slot * size;
    for (int at = thread; at < size; at += THREADS) new_y[at] = new_gradient[at] - gradient[at];
    const bool accepted = new_loss <= loss + sufficient * dot(move, gradient, size);
    const float curvature = dot(move, new_y, size);
    const bool usable = curvature > flat;
    const float scale = usable ? 1.0f / sqrtf(curvature) : 0.0f;
    for (int at = thread; at < size; at += THREADS) {
        new_s[at] = move[at] * scale;
        new_y[at] *= scale;
        if (accepted) {
            x[at] += move[at];
            gradient[at] = new_gradient[at];
        }
        move[at] = gradient[at];
    }
    if (usable) gain = 1.0f / max(dot(new_y, new_y, size), flat);
    step = accepted ? 1.0f : step * back_off;

    float along[HISTORY];
    for (int age = 0; age < HISTORY; ++age) {
        const long long pair = (long long)((slot + HISTORY - age) % HISTORY) * size;
        along[age] = dot(s + pair, move, size);
        for (int at = thread; at < size; at += THREADS) move[at] -= along[age] * y[pair + at];
    }
    for (int at = thread; at < size; at += THREADS) move[at] *= gain;
    for (int age = HISTORY - 1; age >= 0; --age) {
        const long long pair = (long long)((slot + HISTORY - age) % HISTORY) * size;
        const float amount = along[age] - dot(y + pair, move, size);
        for (int at = thread; at < size; at += THREADS) move[at] += amount * s[pair + at];
    }
    for (int at = thread; at < size; at += THREADS) move[at] *= -step;

    if (thread == 0) {
        progress[0] = accepted ? new_loss : loss;
        progress[1] = step;
        progress[2] = gain;
    }
}
