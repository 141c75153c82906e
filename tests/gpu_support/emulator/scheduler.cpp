// Runs a grid: blocks one after another, and a block's threads as fibers that switch at barriers
// and shuffles. ucontext only starts the fibers, because each of its switches is a system call.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "runtime.h"

namespace emu {
namespace {
constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = (64 << 10) + 192;  // Staggered, to spread over the cache sets.

enum class State { ready, at_barrier, at_shuffle, finished };

struct Fiber {
    jmp_buf context;
    bool started;  // False before the first run, and after a failure has cut the fiber short.
    State state;
    int line, source_lane;
    unsigned mask;
    uint64_t offered, received;
};

Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler, abandon;
Moment moment;
unsigned n_blocks, n_threads;
int votes, last_votes;
void (*kernel)(uint64_t*);
uint64_t* arguments;
char problem[512];

void wait(State state, int line) {
    Fiber& fiber = fibers[moment.thread];
    fiber.state = state;
    fiber.line = line;
    if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        kernel(arguments);
        wait(State::finished, 0);
    }
}

void resume(int thread) {
    moment.thread = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].context, 1);
    fibers[thread].started = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks[thread];
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

// Completes a shuffle, if the warp waits at one: every lane of its mask must have come to it.
bool exchange(Fiber* lanes, int n_lanes) {
    const Fiber* leader = std::find_if(
        lanes, lanes + n_lanes, [](const Fiber& lane) { return lane.state == State::at_shuffle; });
    if (leader == lanes + n_lanes) return false;
    const unsigned mask = leader->mask;
    const int line = leader->line;
    if (!(mask >> (leader - lanes) & 1)) fail("wrong mask: a caller is not in it (line %d)", line);
    for (int index = 0; index < n_lanes; ++index) {
        if (!(mask >> index & 1)) continue;
        Fiber& lane = lanes[index];
        if (lane.state != State::at_shuffle || lane.line != line || lane.mask != mask) {
            fail("wrong mask: lane %d does not join the shuffle (line %d)", index, line);
        }
        if (lane.source_lane >= n_lanes || !(mask >> lane.source_lane & 1)) {
            fail("wrong mask: lane %d reads a lane outside it (line %d)", index, line);
        }
        lane.received = lanes[lane.source_lane].offered;
        lane.state = State::ready;
    }
    return true;
}

void run_block() {
    begin_block();
    const int count = n_threads;
    do {
        ++moment.interval;
        last_votes = votes;
        votes = 0;
        for (int thread = 0; thread < count; ++thread) fibers[thread].state = State::ready;
        for (int first = 0; first < count; first += 32) {
            const int end = std::min(first + 32, count);
            do {
                for (int thread = first; thread < end; ++thread) {
                    if (fibers[thread].state == State::ready) resume(thread);
                }
            } while (exchange(fibers + first, end - first));
        }
        for (int thread = 1; thread < count; ++thread) {
            if (fibers[thread].line == fibers[0].line) continue;
            fail("divergent barrier: thread 0 is at line %d, thread %d at line %d (0: returned)",
                 fibers[0].line, thread, fibers[thread].line);
        }
    } while (fibers[0].state != State::finished);
}
}  // namespace

dim3 thread_index() { return {unsigned(moment.thread), 0, 0}; }
dim3 block_index() { return {unsigned(moment.block), 0, 0}; }
dim3 block_size() { return {n_threads, 1, 1}; }
dim3 grid_size() { return {n_blocks, 1, 1}; }
Moment now() { return moment; }

int barrier(int line, bool vote) {
    votes += vote;
    wait(State::at_barrier, line);
    return last_votes;
}

bool on_own_stack(const void* address) {
    return uintptr_t(address) - uintptr_t(stacks[moment.thread]) < STACK_BYTES;
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane, int line) {
    Fiber& fiber = fibers[moment.thread];
    fiber.mask = mask;
    fiber.offered = value;
    fiber.source_lane = source_lane;
    wait(State::at_shuffle, line);
    return fiber.received;
}

void fail(const char* format, ...) {
    const int used = snprintf(problem, 64, "block %d, thread %d: ", moment.block, moment.thread);
    va_list values;
    va_start(values, format);
    vsnprintf(problem + used, sizeof problem - used, format, values);
    va_end(values);
    for (Fiber& fiber : fibers) fiber.started = false;
    _longjmp(abandon, 1);
}

// Runs the blocks from `first_block` on. Returns what went wrong, or null.
extern "C" const char* emu_run(void (*entry)(uint64_t*), uint64_t* args, int first_block,
                               int blocks, int threads) {
    kernel = entry;
    arguments = args;
    n_blocks = blocks;
    n_threads = threads;
    if (_setjmp(abandon)) return problem;
    for (moment = {0, first_block, 0}; moment.block < blocks; ++moment.block) run_block();
    return nullptr;
}
}  // namespace emu
