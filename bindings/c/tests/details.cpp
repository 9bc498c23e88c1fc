// Scopes with work and arguments, and counters. Prints how many of their operands were evaluated.

#include <cstdio>
#include <limits>
#include <opscope.hpp>
#include <stdexcept>
#include <string>

static int evaluated = 0;

template <typename T>
static T counted(T value) {
  evaluated++;
  return value;
}

static void gemm(int m, size_t n) {
  char layout[] = "row";
  OPSCOPE_SCOPE_WITH("blas", "gemm", opscope::argument("m", m), opscope::flops(counted(n) * 100),
                     opscope::argument("zero", 0), opscope::argument("alpha", 0.5f),
                     opscope::argument("layout", layout), opscope::bytes(64),
                     opscope::argument("shape", (std::to_string(m) + std::string(40, 'x')).c_str()));
  OPSCOPE_SCOPE_WITH("", "inner", opscope::flops(3), opscope::flops(4.0));
  if (m == 2) throw std::runtime_error("this ends both scopes");
}

int main() {
  gemm(1, 10);
  try {
    gemm(2, 20);
  } catch (const std::runtime_error &) {
    OPSCOPE_SCOPE_WITH("", "refused", opscope::flops(-1));
    OPSCOPE_SCOPE("after");
  }

  for (const std::string name : {"MUL_MAT", "ADD"}) {
    OPSCOPE_SCOPE_NAMED_WITH("ggml", name.c_str(), opscope::flops(name.size()),
                             opscope::argument("exact", (1LL << 53) - 1),
                             opscope::argument("hash", std::numeric_limits<uint64_t>::max()),
                             opscope::argument("offset", -(1LL << 53) - 1));
  }

  OPSCOPE_COUNTER_SET("queue", "depth", counted(size_t{5}));
  for (short amount : {short{3}, short{-1}}) OPSCOPE_COUNTER_ADD("queue", "depth", counted(amount));
  OPSCOPE_COUNTER_ADD("queue", "depth", 0.5);  // A counter of integers refuses a fraction.
  OPSCOPE_COUNTER_SET("", "loss", 0.25f);
  OPSCOPE_COUNTER_ADD("", "loss", 1.5);
  OPSCOPE_COUNTER_SET("", "large", std::numeric_limits<long long>::max() - 1);
  std::printf("%d\n", evaluated);
}
