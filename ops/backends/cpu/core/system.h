// Everything in C++ that differs between operating systems, and what the processor can do.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace voxwarp::system {

// Takes zeroed memory from the system, or throws `bad_alloc`. The first `huge_bytes` lie on huge
// pages, where the system has them.
void* map_pages(std::size_t bytes, std::size_t huge_bytes);
void unmap_pages(void* pages, std::size_t bytes);

// Has `call` run in each forked child. Windows does not fork.
void after_fork(void (*call)());

// Tells the processor that this thread is only waiting for another.
void relax();

// Lists the builds of the kernels that this processor can run, best first.
std::vector<std::string> instruction_sets();

// Tells whether the processor has AVX-512's instruction for products of pairs, VNNI.
bool has_vnni();

// Estimates how many times as fast as float32 it multiplies int16, in vectors of `lanes` floats.
double integer_speed(int lanes);

}  // namespace voxwarp::system
