// Assertions for the C tests.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                     \
  do {                                                                                        \
    if (!(condition)) {                                                                       \
      fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, opscope_last_error()); \
      exit(1);                                                                                \
    }                                                                                         \
  } while (0)
#define OK(call) EXPECT((call) == 0)
#define FAILS(call, words) EXPECT((call) == -1 && strstr(opscope_last_error(), words) != NULL)
