// Runs kernel calls that arrive on stdin, for a build that the test process cannot load itself.
//
// A call is a list of blobs, each behind its 64-bit length: the kernel's name, its argument struct,
// the offsets of the pointers in that, and what each pointer points to. Those arrays go back.
#include <dlfcn.h>

#include <cstdio>
#include <vector>

#include "ngp/cpu/kernels/host.h"

namespace {

using Blob = std::vector<char>;

bool receive(Blob& blob) {
  int64_t size;
  if (std::fread(&size, sizeof size, 1, stdin) != 1) return false;
  blob.reserve(size + 1);  // an empty array still has an address
  blob.resize(size);
  return std::fread(blob.data(), 1, size, stdin) == size_t(size);
}

int32_t one_after_another(int64_t begin, int64_t end, int64_t, void (*run)(int64_t, int64_t, void*),
                          void* context) {
  while (end-- > begin) run(end, end + 1, context);
  return 0;
}

}  // namespace

int main() {
  for (Blob name, args, offsets; receive(name) && receive(args) && receive(offsets);) {
    std::vector<Blob> arrays(offsets.size() / sizeof(int64_t));
    for (size_t k = 0; k < arrays.size(); ++k) {
      if (!receive(arrays[k])) return 1;
      const char* address = arrays[k].data();
      std::memcpy(&args[reinterpret_cast<int64_t*>(offsets.data())[k]], &address, sizeof address);
    }
    using Kernel = int64_t (*)(const void*, const ngp::Host*);
    const auto kernel = reinterpret_cast<Kernel>(dlsym(RTLD_DEFAULT, name.data()));
    // Scratch memory is of the exact size and full of NaN, so that a kernel cannot lean on it.
    Blob scratch;
    ngp::Host host = {one_after_another, 5, nullptr, 0};
    while (const int64_t n_bytes = kernel(args.data(), &host)) {
      scratch.assign(n_bytes, char(0xFF));
      host.scratch = scratch.data();
      host.scratch_bytes = n_bytes;
    }
    for (const Blob& array : arrays) std::fwrite(array.data(), 1, array.size(), stdout);
    std::fflush(stdout);
  }
}
