// What the emulator's runtime offers to compiled kernels.
#pragma once
#include <cstddef>
#include <cstdint>

struct dim3 { unsigned x, y, z; };

namespace emu {
enum class Access { read, write, atomic };

// scheduler.cpp
dim3 thread_index();
dim3 block_index();
dim3 block_size();
dim3 grid_size();
int barrier(int line, bool vote = false);  // Returns how many threads voted.
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane, int line);
[[noreturn]] void fail(const char* format, ...);

struct Moment { int thread; int block; int interval; };  // An interval ends at each barrier.
Moment now();
bool on_own_stack(const void* address);

// memory.cpp
void begin_launch(size_t dynamic_shared_bytes, bool checked);
void add_array(void* start, size_t bytes, size_t item_bytes);
void begin_block();
void* dynamic_shared();
void* static_shared(const void* declaration, size_t bytes);
void touch(const void* address, size_t bytes, Access access);
}  // namespace emu
