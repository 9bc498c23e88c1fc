// Scope guards in C++. Built with -DOPSCOPE_OFF, it needs no library.
//
//   c++ layers.cpp $(pkg-config --cflags --libs opscope) && OPSCOPE_REPORT=- ./a.out

#include <cmath>
#include <cstdio>
#include <numeric>
#include <opscope.hpp>
#include <stdexcept>
#include <string>
#include <vector>

static double dot(const std::vector<double> &x, const std::vector<double> &y) {
  OPSCOPE_SCOPE_IN("blas", "dot");
  if (x.size() != y.size()) throw std::invalid_argument("the lengths differ");
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
}

static double neuron(const std::vector<double> &x) {
  OPSCOPE_CUSTOM("Neuron");
  OPSCOPE_TAG("weights");
  return std::tanh(dot(x, std::vector<double>(x.size(), 0.001)));
}

int main() {
  std::vector<double> x(1000, 1.0);
  for (int step = 0; step < 3; step++) {
    OPSCOPE_SCOPE("step");
    for (const std::string layer : {"first", "second"}) {
      OPSCOPE_SCOPE_NAMED(layer.c_str());
      x.assign(x.size(), neuron(x));
    }
  }
  try {
    dot(x, {});
  } catch (const std::invalid_argument &) {
    // The exception has ended the scope.
  }
  std::printf("%.4f\n", x[0]);
}
