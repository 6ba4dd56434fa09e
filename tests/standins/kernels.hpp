// Enough of CUDA C to run simple kernels as plain C++, one thread after another. No shared memory.
#include <math.h>
#include <time.h>
#include <unistd.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 { unsigned x, y, z; };
static thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }

// Truly atomic: kernels on different streams run on different threads, without the GIL.
template <class T, class Addend> T atomicAdd(T *address, Addend addend) {
  T seen, sum;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  do sum = seen + T(addend);
  while (!__atomic_compare_exchange(address, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

namespace standin {

inline unsigned long long globaltimer() {
  usleep(100);  // Whoever reads the clock is spinning, and the host has few cores.
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

template <class Body> void each(dim3 &index, dim3 size, Body body) {
  for (index.z = 0; index.z < size.z; ++index.z)
    for (index.y = 0; index.y < size.y; ++index.y)
      for (index.x = 0; index.x < size.x; ++index.x) body();
}

template <class... Parameter, size_t... I>
void call(void (*kernel)(Parameter...), void **arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameter *>(arguments[I])...);
}

template <class... Parameter> void launch(void (*kernel)(Parameter...), const dim3 *shape, void **arguments) {
  gridDim = shape[0], blockDim = shape[1];
  auto thread = [&] { call(kernel, arguments, std::index_sequence_for<Parameter...>{}); };
  each(blockIdx, gridDim, [&] { each(threadIdx, blockDim, thread); });
}

// One letter a parameter, as Python's struct module spells types.
template <class T> constexpr char letter() {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a parameter must be a pointer or a 32- or 64-bit number");
  if (std::is_pointer_v<T>) return 'P';
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
  return sizeof(T) == 4 ? 'i' : 'q';
}

template <class... Parameter> const char *signature(void (*)(Parameter...)) {
  static const char letters[] = {letter<Parameter>()..., 0};
  return letters;
}

}  // namespace standin

#define EXPORT_KERNEL(name)                                                                                  \
  extern "C" const char *signature_of_##name() { return standin::signature(name); }                          \
  extern "C" void launch_##name(const dim3 *shape, void **arguments) { standin::launch(name, shape, arguments); }

