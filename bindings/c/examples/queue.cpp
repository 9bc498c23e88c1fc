// Work that crosses to another thread in C++, with FLOPs, arguments, a counter and a wait.
//
//   c++ queue.cpp $(pkg-config --cflags --libs opscope) -pthread && OPSCOPE_REPORT=- ./a.out

#include <cstdio>
#include <functional>
#include <future>
#include <numeric>
#include <opscope.hpp>
#include <vector>

static double sum(opscope::Ticket ticket, const std::vector<double> &x) {
  OPSCOPE_TICKET_ENTER(ticket);  // from here on, this thread is under "step"
  OPSCOPE_COUNTER_ADD("queue", "depth", -1);
  OPSCOPE_SCOPE_WITH("blas", "sum", opscope::flops(x.size()), opscope::bytes(8 * x.size()),
                     opscope::argument("length", x.size()));
  return std::accumulate(x.begin(), x.end(), 0.0);
}

int main() {
  const std::vector<double> x(1000000, 1.0);
  double total = 0;
  for (int step = 0; step < 5; step++) {
    OPSCOPE_SCOPE("step");
    OPSCOPE_COUNTER_ADD("queue", "depth", 1);
    auto result = std::async(std::launch::async, sum, opscope::Ticket(), std::cref(x));
    OPSCOPE_WAIT();
    total += result.get();
  }
  std::printf("%.0f\n", total);
}
