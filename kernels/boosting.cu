// What surrounds the growth of boosted trees (trees.cu): binning, gradients and prediction.
//
// `rows` (folds, stride) lists each fold's rows of the table: those that it trains on, then those
// that it holds out, then padding. `sizes` (folds, 2) has the ends of the first two parts.
//
// Launch: any number of blocks of 256 threads.

constexpr int THREADS = 256, WARP = 32;
enum Loss { LOG_LOSS, SQUARED_ERROR, ABSOLUTE_ERROR };
constexpr int N_TEMPERATURES = 4;
constexpr int FINISHED = 255;
constexpr float MAX_INTEGER = 32767.0f;
constexpr float LOSS_UNITS = 1048576.0f;
constexpr int MISSING_GOES_FIRST = 1, EQUALS = 2;

#define FOR_EACH(at, count)                                                             \
    for (long long at = (long long)blockIdx.x * THREADS + threadIdx.x,                  \
                   step = (long long)gridDim.x * THREADS; at < (count); at += step)

__device__ inline unsigned mix(unsigned x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

// bins (folds, columns, stride): 0 for a missing value, else 1 + the number of edges below it.
// `edges` (columns, n_edges) rise, and are filled up with infinity.
extern "C" __global__ void __launch_bounds__(THREADS)
boosting_bins(const float* __restrict__ X, const int* __restrict__ rows,
              const float* __restrict__ edges, unsigned char* __restrict__ bins, long long stride,
              int n_folds, int n_columns, int n_edges) {
    FOR_EACH(at, n_folds * stride) {
        const long long fold = at / stride;
        const float* x = X + (long long)rows[at] * n_columns;
        for (int column = 0; column < n_columns; ++column) {
            const float value = x[column], *own = edges + (long long)column * n_edges;
            int low = 0, high = n_edges;
            while (low < high) {
                const int middle = (low + high) / 2;
                if (own[middle] < value) low = middle + 1; else high = middle;
            }
            bins[at + (fold * (n_columns - 1) + column) * stride] = value != value ? 0 : low + 1;
        }
    }
}

// From `scores` (folds, outputs, stride), each training row's gradient and hessian, rounded at
// random to 16 bits each, and its first slot: the root's, unless `subsample` leaves it out.
//
// If `evaluate`, the held-out rows' weighted losses are added to `losses` as integers, once for each
// of the `temperatures` that scale the scores.
//
// The absolute error is the squared error, reweighted by the residual in units of `spread`.
extern "C" __global__ void __launch_bounds__(THREADS)
boosting_gradients(const float* __restrict__ scores, const float* __restrict__ targets,
                   const float* __restrict__ weights, const int* __restrict__ sizes,
                   const float* __restrict__ temperatures, int* __restrict__ gradients,
                   unsigned char* __restrict__ slots, unsigned long long* __restrict__ losses,
                   long long stride, int n_folds, int n_outputs, int loss, float gradient_scale,
                   float hessian_scale, float subsample, float spread, float smoothing,
                   int evaluate, unsigned seed) {
    __shared__ unsigned long long block_losses[N_TEMPERATURES];
    if (threadIdx.x < N_TEMPERATURES) block_losses[threadIdx.x] = 0;
    __syncthreads();
    long long own_losses[N_TEMPERATURES] = {};
    FOR_EACH(at, n_folds * stride) {
        const long long fold = at / stride, row = at - fold * stride;
        const long long first = fold * n_outputs * stride + row;
        const float target = targets[at], weight = weights[at];
        const bool trains = row < sizes[2 * fold], softmax = n_outputs > 1;
        const unsigned key = mix(seed + (unsigned)at);
        const bool drawn = trains && (float)(key >> 8) < subsample * 16777216.0f;
        // With one output, the other class has the score 0.
        float largest = softmax ? scores[first] : max(scores[first], 0.0f);
        for (int k = 1; k < n_outputs; ++k) largest = max(largest, scores[first + k * stride]);
        const auto shifted = [&](float score) { return max(score - largest, -60.0f); };
        const auto partition = [&](float temperature) {
            float total = softmax ? 0.0f : expf(temperature * shifted(0.0f));
            for (int k = 0; k < n_outputs; ++k) {
                total += expf(temperature * shifted(scores[first + k * stride]));
            }
            return total;
        };

        const float total = drawn && loss == LOG_LOSS ? partition(1.0f) : 1.0f;
        for (int k = 0; k < n_outputs; ++k) {
            slots[first + k * stride] = drawn ? 0 : FINISHED;
            float gradient = scores[first + k * stride] - target, hessian = 1.0f;
            if (loss == LOG_LOSS) {
                const float p = expf(shifted(scores[first + k * stride])) / total;
                gradient = p - (softmax ? (float)(k == (int)target) : target);
                hessian = p * (1.0f - p) * (softmax ? n_outputs / (n_outputs - 1.0f) : 1.0f);
            } else if (loss == ABSOLUTE_ERROR) {
                const float residual = gradient / spread;
                hessian = 1.0f / sqrtf(residual * residual + smoothing * smoothing);
                gradient *= hessian;
            }
            const unsigned noise = mix(key + k + 1);
            const auto rounded = [&](float value, unsigned bits) {
                const float raised = floorf(value * weight + (float)bits / 65536.0f);
                return (int)min(max(raised, -MAX_INTEGER), MAX_INTEGER);
            };
            const int packed = rounded(gradient * gradient_scale, noise >> 16) * 65536 +
                               rounded(hessian * hessian_scale, noise & 0xffff);
            gradients[first + k * stride] = drawn ? packed : 0;
        }

        if (!evaluate || trains || row >= sizes[2 * fold + 1]) continue;
        const float own = softmax ? scores[first + (int)target * stride] : scores[first];
#pragma unroll
        for (int t = 0; t < N_TEMPERATURES; ++t) {
            const float temperature = temperatures[t];
            const float error = max(own - target, target - own);
            float value = loss == ABSOLUTE_ERROR ? error : error * error;
            if (loss == LOG_LOSS) {
                value = logf(partition(temperature)) -
                        temperature * shifted(softmax || target ? own : 0.0f);
            }
            own_losses[t] += (long long)(value * weight * LOSS_UNITS + 0.5f);
        }
    }
    if (!evaluate) return;
#pragma unroll
    for (int t = 0; t < N_TEMPERATURES; ++t) {
        long long sum = own_losses[t];
        for (int distance = 1; distance < WARP; distance *= 2) {
            sum += __shfl_xor_sync(0xffffffffu, sum, distance);
        }
        if (threadIdx.x % WARP == 0) atomicAdd(&block_losses[t], (unsigned long long)sum);
    }
    __syncthreads();
    if (threadIdx.x < N_TEMPERATURES) atomicAdd(&losses[threadIdx.x], block_losses[threadIdx.x]);
}

// A row goes to child 0 if its value is at most the threshold or, with EQUALS, is the threshold.
// A child from 0 up is a split, and a negative one is the leaf ~child.
struct alignas(16) Split { int column_and_rule; float threshold; int child[2]; };

// scores (rows, outputs): the intercept, plus the trees of each output. `roots` is (rounds, outputs).
extern "C" __global__ void __launch_bounds__(THREADS)
boosting_predict(const float* __restrict__ X, const int* __restrict__ splits,
                 const float* __restrict__ leaves, const int* __restrict__ roots,
                 const float* __restrict__ intercept, float* __restrict__ scores, long long n_rows,
                 int n_columns, int n_rounds, int n_outputs) {
    FOR_EACH(at, n_rows * n_outputs) {
        const long long output = at / n_rows, row = at - output * n_rows;
        const float* x = X + row * n_columns;
        float total = intercept[output];
        for (long long round = 0; round < n_rounds; ++round) {
            int node = roots[round * n_outputs + output];
            while (node >= 0) {
                const Split split = ((const Split*)splits)[node];
                const float value = x[split.column_and_rule >> 2];
                const bool goes_first = value != value ? split.column_and_rule & MISSING_GOES_FIRST
                                        : split.column_and_rule & EQUALS ? value == split.threshold
                                                                         : value <= split.threshold;
                node = goes_first ? split.child[0] : split.child[1];
            }
            total += leaves[~node];
        }
        scores[row * n_outputs + output] = total;
    }
}
