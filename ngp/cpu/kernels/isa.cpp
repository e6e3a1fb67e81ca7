// Which builds this CPU can run. Only the baseline library is asked, as only it is safe to load.
#if defined(__x86_64__)
#include <cpuid.h>
#endif

// 0 for baseline, 1 for AVX2, 2 for AVX-512.
extern "C" __attribute__((visibility("default"))) int ngp_isa_level() {
#if defined(__x86_64__)
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(ecx & bit_F16C))
    return 0;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? 2 : 1;
#else
  return 0;
#endif
}
