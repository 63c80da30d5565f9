// Nothing but independent multiply-adds on the widest vectors, to measure a core's peak rate.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 20;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
typedef float Vec __attribute__((vector_size(4 * kLanes)));

// Returns the count of floating-point operations.
extern "C" double multiply_adds(int repeats) {
  volatile float opaque = 0.5f;
  const Vec factor = Vec{} + opaque;
  Vec chains[kChains], total{};
  for (int i = 0; i < kChains; ++i) chains[i] = Vec{} + (opaque + i);
  for (int repeat = 0; repeat < repeats; ++repeat) {
    _Pragma("GCC unroll 32") for (Vec& chain : chains) chain = chain * factor + factor;
  }
  for (Vec chain : chains) total += chain;
  opaque = total[0];
  return 2.0 * kLanes * kChains * repeats;
}
