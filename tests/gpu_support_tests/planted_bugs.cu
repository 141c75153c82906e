// Correct when `bug` is 0. Each other value plants one mistake for the emulator to find.
// out[i] = in[i's mirror in its block] + in[that ^ 1], and *count = n. Blocks have 64 threads.
extern "C" __global__ void planted(const float* in, float* out, int* count, int n, int bug) {
    __shared__ float mirror[64];
    __shared__ int block_count;
    extern __shared__ float copy[];
    const int thread = threadIdx.x;
    const int at = blockIdx.x * 64 + thread;

    if (thread == 0 && bug != 1) block_count = 0;
    mirror[bug == 2 ? thread + 1 : thread] = in[bug == 3 ? at + 1 : bug == 4 ? at - 1 : at];
    if (bug == 5 && thread == 9) return;
    if (bug == 6 && thread < 32) {
        __syncthreads();
    } else if (bug != 7) {
        __syncthreads();
    }

    float value = mirror[63 - thread];
    if (bug == 8) mirror[thread] = 0.0f;
    if (bug != 9 || thread % 2 == 0) {
        value += __shfl_xor_sync(bug == 10 ? 0xffffu : 0xffffffffu, value, 1);
    }
    if (bug != 11) copy[bug == 12 ? thread + 1 : thread] = value;
    if (bug == 13) {
        block_count += 1;
    } else {
        atomicAdd(&block_count, 1);
    }
    __syncthreads();

    const int own = bug == 14 ? at + 1 : bug == 15 ? thread : at;
    out[own] = copy[bug == 12 ? 1 : thread];
    if (thread == 0 && bug == 16) *count += block_count;
    if (thread == 0 && bug != 16) atomicAdd(count, block_count);
    if (bug == 17) out[at] = n * n * n * n * n;
    if (bug == 18) out[at] = n / thread;
    if (bug == 19) out[at] = *reinterpret_cast<const double*>(in + 1);
}
