// Shared memory, and the checks on every load and store.
//
// Checked kernels are compiled with -fsanitize=thread, which calls a function before each access,
// but they are linked with the functions below instead of the sanitiser's own.
#include <cstring>
#include <deque>
#include <vector>

#include "runtime.h"

namespace emu {
namespace {
constexpr size_t SHARED_LIMIT = 48 << 10;
constexpr size_t GAP = 64 << 10;  // An overrun of one shared array does not land in the next.
constexpr int MAX_SHARED_ARRAYS = 16;
constexpr int SEVERAL = -1;

// The accesses to one item that a later access could race with, by kind. Interval 0 means none.
struct History { Moment last[3]; };

struct Region {
    char* start;
    size_t bytes, item_bytes;
    const void* declaration;  // Null for global memory.
    std::vector<History> history;
};

alignas(16) char shared_memory[MAX_SHARED_ARRAYS][SHARED_LIMIT + GAP];
std::deque<Region> regions;  // The first is the dynamic shared memory.
size_t n_shared, shared_bytes;
bool checking;

void poison(Region& region) {
    memset(region.start, 0xFF, region.bytes);
    if (checking) region.history.assign(region.bytes, History{});
}

bool concurrent(const Moment& before, const Moment& access) {
    if (before.interval == 0) return false;
    if (before.block != access.block) return true;
    return before.interval == access.interval && before.thread != access.thread;
}

void record(History& history, Access access, bool shared) {
    static const char* const names[] = {"read", "write", "atomic"};
    const Moment moment = now();
    const int kind = int(access);
    if (shared && access != Access::write && history.last[int(Access::write)].interval == 0) {
        fail("uninitialised shared memory (%s)", names[kind]);
    }
    for (int other = 0; other < 3; ++other) {
        if (other == kind && access != Access::write) continue;
        const Moment& before = history.last[other];
        if (!concurrent(before, moment)) continue;
        fail("race in %s memory: %s after %s by block %d, thread %d (-1: several)",
             shared ? "shared" : "global", names[kind], names[other], before.block, before.thread);
    }
    Moment& last = history.last[kind];
    if (concurrent(last, moment)) {
        last = {SEVERAL, last.block == moment.block ? moment.block : SEVERAL, moment.interval};
    } else {
        last = moment;
    }
}
}  // namespace

void begin_launch(size_t dynamic_shared_bytes, bool checked) {
    checking = checked;
    regions.clear();
    n_shared = shared_bytes = 0;
    static_shared(shared_memory, dynamic_shared_bytes);
}

void add_array(void* start, size_t bytes, size_t item_bytes) {
    regions.push_back({static_cast<char*>(start), bytes, item_bytes, nullptr,
                       std::vector<History>(bytes / item_bytes)});
}

void begin_block() {
    for (Region& region : regions) {
        if (region.declaration) poison(region);
    }
}

void* dynamic_shared() { return regions.front().start; }

void* static_shared(const void* declaration, size_t bytes) {
    for (Region& region : regions) {
        if (region.declaration == declaration) return region.start;
    }
    shared_bytes += bytes;
    if (shared_bytes > SHARED_LIMIT || n_shared == MAX_SHARED_ARRAYS) {
        fail("too much shared memory: %zu bytes in %zu arrays", shared_bytes, n_shared + 1);
    }
    regions.push_back({shared_memory[n_shared++], bytes, 1, declaration, {}});
    poison(regions.back());
    return regions.back().start;
}

void touch(const void* address, size_t bytes, Access access) {
    if (!checking || on_own_stack(address)) return;
    if (uintptr_t(address) % bytes) fail("misaligned access of %zu bytes", bytes);
    for (Region& region : regions) {
        const size_t offset = uintptr_t(address) - uintptr_t(region.start);
        if (offset >= region.bytes || offset + bytes > region.bytes) continue;
        for (size_t at = offset; at < offset + bytes; at += region.item_bytes) {
            record(region.history[at / region.item_bytes], access, region.declaration);
        }
        return;
    }
    fail("out of bounds: %s of %zu bytes", access == Access::read ? "read" : "write", bytes);
}

#define ON_ACCESS(bytes)                                                              \
    void __tsan_read##bytes(void* address) { touch(address, bytes, Access::read); } \
    void __tsan_write##bytes(void* address) { touch(address, bytes, Access::write); }
#define ON_UNDEFINED(name, text) \
    void __ubsan_handle_##name() { fail(text); }

extern "C" {
void emu_begin_launch(size_t bytes, bool checked) { begin_launch(bytes, checked); }
void emu_add_array(void* start, size_t bytes, size_t item) { add_array(start, bytes, item); }

ON_ACCESS(1) ON_ACCESS(2) ON_ACCESS(4) ON_ACCESS(8) ON_ACCESS(16)
void __tsan_read_range(char* start, size_t bytes) {
    while (bytes--) touch(start++, 1, Access::read);
}
void __tsan_write_range(char* start, size_t bytes) {
    while (bytes--) touch(start++, 1, Access::write);
}
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

ON_UNDEFINED(add_overflow, "integer overflow")
ON_UNDEFINED(sub_overflow, "integer overflow")
ON_UNDEFINED(mul_overflow, "integer overflow")
ON_UNDEFINED(negate_overflow, "integer overflow")
ON_UNDEFINED(divrem_overflow, "integer division by zero, or overflow")
ON_UNDEFINED(shift_out_of_bounds, "shift out of range")
ON_UNDEFINED(out_of_bounds, "out of bounds: index of a fixed-size array")
}
}  // namespace emu
