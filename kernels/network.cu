// The steps between a neural network's matrix products, for all folds at once.
//
// Layers are (folds, units + 1, rows): the last unit is always 1, so a product adds the biases and
// yields their gradient. Gradients in a layer are (folds, rows, units). With those two layouts no
// product needs a transposed operand, which CuPy would copy.
//
// Launch: blocks of 256 threads; any number of them, except for gelu_gradient.

constexpr int THREADS = 256;
constexpr int TILE = 32;

#define FOR_EACH(at, count)                                                             \
    for (long long at = (long long)blockIdx.x * THREADS + threadIdx.x,                  \
                   stride = (long long)gridDim.x * THREADS; at < (count); at += stride)

// The first layer: the chosen rows of X, then a piecewise-linear encoding of their first
// `n_ramped` columns, then 1.
extern "C" __global__ void __launch_bounds__(THREADS)
network_inputs(const float* __restrict__ X, const long long* __restrict__ rows,
               const float* __restrict__ knots, const float* __restrict__ slopes,
               float* __restrict__ layer, int n_folds, int n_rows, int n_columns, int n_ramped,
               int n_knots) {
    const int width = n_columns + n_knots + 1;
    FOR_EACH(at, (long long)n_folds * width * n_rows) {
        const long long line = at / n_rows, fold = line / width;
        const int unit = (int)(line - fold * width), knot = unit - n_columns;
        const float* x = X + rows[fold * n_rows + (at - line * n_rows)] * n_columns;
        float value = 1.0f;
        if (knot < 0) {
            value = x[unit];
        } else if (knot < n_knots) {
            value = min(max((x[knot % n_ramped] - knots[knot]) * slopes[knot], -0.5f), 0.5f);
        }
        layer[at] = value;
    }
}

// The layer z * sigmoid(slope * z) from z (folds, units, rows), which becomes that sigmoid.
extern "C" __global__ void __launch_bounds__(THREADS)
network_gelu(float* __restrict__ gates, float* __restrict__ layer, int n_folds, int n_units,
             int n_rows, float slope) {
    const long long active = (long long)n_units * n_rows, size = active + n_rows;
    FOR_EACH(at, n_folds * size) {
        const long long fold = at / size, source = at - fold * n_rows;
        float value = 1.0f;
        if (at - fold * size < active) {
            const float z = gates[source], gate = 1.0f / (1.0f + expf(-slope * z));
            gates[source] = gate;
            value = z * gate;
        }
        layer[at] = value;
    }
}

// The gradient in z, from the gradient in the layer (folds, rows, units + 1).
// One block for each tile of 32 units and 32 rows, which it transposes in shared memory.
extern "C" __global__ void __launch_bounds__(THREADS)
network_gelu_gradient(const float* __restrict__ above, const float* __restrict__ layer,
                      const float* __restrict__ gates, float* __restrict__ delta, int n_units,
                      int n_rows, float slope) {
    __shared__ float derivative[TILE][TILE + 1];
    const int across = (n_rows + TILE - 1) / TILE, down = (n_units + TILE - 1) / TILE;
    const int block = blockIdx.x, lane = threadIdx.x % TILE, warp = threadIdx.x / TILE;
    const int first_row = block % across * TILE, first_unit = block / across % down * TILE;
    const long long fold = block / across / down;

    for (int step = warp; step < TILE; step += THREADS / TILE) {
        const int unit = first_unit + step, row = first_row + lane;
        if (unit >= n_units || row >= n_rows) break;
        const long long at = (fold * n_units + unit) * n_rows + row;
        const float gate = gates[at];
        derivative[step][lane] = gate + slope * layer[at + fold * n_rows] * (1.0f - gate);
    }
    __syncthreads();
    for (int step = warp; step < TILE; step += THREADS / TILE) {
        const int unit = first_unit + lane, row = first_row + step;
        if (unit >= n_units || row >= n_rows) break;
        const long long line = fold * n_rows + row;
        delta[line * n_units + unit] = above[line * (n_units + 1) + unit] * derivative[lane][step];
    }
}

// The gradient of the mean weighted cross-entropy in the logits (folds, classes, rows).
// `start` (the initial logits, read only if `has_start`), `labels` and `weights` cover all rows.
extern "C" __global__ void __launch_bounds__(THREADS)
network_softmax_gradient(const float* __restrict__ logits, const long long* __restrict__ rows,
                         const float* __restrict__ start, const int* __restrict__ labels,
                         const float* __restrict__ weights, float* __restrict__ delta, int n_folds,
                         int n_classes, int n_rows, int has_start) {
    FOR_EACH(at, (long long)n_folds * n_rows) {
        const long long fold = at / n_rows, row = rows[at];
        const float* own = logits + at + fold * (n_classes - 1) * n_rows;
        const auto logit = [&](long long k) {
            return own[k * n_rows] + (has_start ? start[row * n_classes + k] : 0.0f);
        };
        float largest = logit(0), total = 0.0f;
        for (int k = 1; k < n_classes; ++k) largest = max(largest, logit(k));
        for (int k = 0; k < n_classes; ++k) total += expf(logit(k) - largest);
        const float weight = weights[row] / n_rows;
        const int label = labels[row];
        for (int k = 0; k < n_classes; ++k) {
            delta[at * n_classes + k] = (expf(logit(k) - largest) / total - (k == label)) * weight;
        }
    }
}

// The gradient of the mean weighted error in the scores (folds, 1, rows): half the squared error,
// or the absolute one. `start` (read only if `has_start`), `targets` and `weights` cover all rows.
extern "C" __global__ void __launch_bounds__(THREADS)
network_error_gradient(const float* __restrict__ scores, const long long* __restrict__ rows,
                       const float* __restrict__ start, const float* __restrict__ targets,
                       const float* __restrict__ weights, float* __restrict__ delta, int n_folds,
                       int n_rows, int has_start, int absolute) {
    FOR_EACH(at, (long long)n_folds * n_rows) {
        const long long row = rows[at];
        const float error = scores[at] + (has_start ? start[row] : 0.0f) - targets[row];
        const float slope = absolute ? (float)((error > 0.0f) - (error < 0.0f)) : error;
        delta[at] = slope * (weights[row] / n_rows);
    }
}
