// Scope guards for C++11. Each of these macros lasts until the end of its block, however that is
// left.
//
//   OPSCOPE_SCOPE("matmul");            // a literal, which is looked up once
//   OPSCOPE_SCOPE_IN("blas", "gemm");   // with a domain; "" is the default one
//   OPSCOPE_SCOPE_WITH("blas", "gemm", opscope::flops(2.0 * m * n * k), opscope::argument("m", m));
//   OPSCOPE_CUSTOM("MySigmoid");        // a custom operator
//   OPSCOPE_SCOPE_NAMED(layer.c_str()); // any name, which is looked up each time
//   OPSCOPE_SCOPE_NAMED_WITH("ggml", op_name, opscope::flops(work), opscope::argument("ne0", ne0));
//   OPSCOPE_TAG("kv_cache");            // a memory tag
//   OPSCOPE_WAIT();                     // a wait, which is kept out of the caller's self time
//   OPSCOPE_TICKET_ENTER(job.ticket);   // work that stands under the maker of an opscope::Ticket
//
// These change a counter, whose domain and name are literals:
//
//   OPSCOPE_COUNTER_SET("train", "loss", 0.25);
//   OPSCOPE_COUNTER_ADD("queue", "depth", -1);
//
// With OPSCOPE_OFF defined, they are all type-checked, evaluate nothing and need no library.

#ifndef OPSCOPE_HPP
#define OPSCOPE_HPP

#include <cstdio>
#include <type_traits>

#include "opscope.h"

namespace opscope {

// Nothing in this namespace is for programs to name, and it may change with any release.
namespace detail {

// The type in which the C functions take a number of type `T`. Only numbers have one.
template <typename T>
using Number = typename std::enable_if<
    std::is_arithmetic<T>::value,
    typename std::conditional<std::is_integral<T>::value, int64_t, double>::type>::type;

template <typename T>
Number<T> number(T value) noexcept {
  return static_cast<Number<T>>(value);
}

// One of the things that follow the name in OPSCOPE_SCOPE_WITH.
struct ScopeDetail {
  enum class Kind { flops, bytes, argument };
  ScopeDetail(Kind its_kind, const char *key, const char *text, double amount) noexcept
      : kind(its_kind), value{key, text, amount}, digits{} {}

  Kind kind;
  opscope_argument value;
  // An integer that a double would round, as text. It is empty for any other value.
  char digits[24];
};

// A function object for Guard, which begins a scope with these details.
template <unsigned Count>
struct BeginWithDetails {
  int operator()(opscope_handle scope_event, opscope_guard *guard) const noexcept {
    opscope_argument arguments[Count] = {};
    const opscope_details all = gather(arguments);
    return opscope_scope_begin_with(scope_event, &all, guard);
  }

  int operator()(const char *domain, const char *name, opscope_guard *guard) const noexcept {
    opscope_argument arguments[Count] = {};
    const opscope_details all = gather(arguments);
    return opscope_scope_begin_named_with(domain, name, &all, guard);
  }

  opscope_details gather(opscope_argument *arguments) const noexcept {
    opscope_details all = {0, 0, 0, arguments};
    for (const ScopeDetail &it : details) {
      if (it.kind == ScopeDetail::Kind::flops) all.flops += it.value.number;
      if (it.kind == ScopeDetail::Kind::bytes) all.bytes += it.value.number;
      if (it.kind == ScopeDetail::Kind::argument) arguments[all.argument_count++] = it.value;
      if (it.digits[0] != '\0') arguments[all.argument_count - 1].text = it.digits;
    }
    return all;
  }

  ScopeDetail details[Count];
};

// The return type repeats the body, so that the details are type-checked inside `sizeof` too.
template <typename... Details>
auto begin_with(Details... details) noexcept
    -> decltype(BeginWithDetails<sizeof...(Details)>{{details...}}) {
  return BeginWithDetails<sizeof...(Details)>{{details...}};
}

}  // namespace detail

// For OPSCOPE_SCOPE_WITH: the floating-point operations that the scope does.
template <typename T, typename = detail::Number<T>>
detail::ScopeDetail flops(T count) noexcept {
  return {detail::ScopeDetail::Kind::flops, nullptr, nullptr, static_cast<double>(count)};
}

// For OPSCOPE_SCOPE_WITH: the bytes that the scope reads and writes.
template <typename T, typename = detail::Number<T>>
detail::ScopeDetail bytes(T count) noexcept {
  return {detail::ScopeDetail::Kind::bytes, nullptr, nullptr, static_cast<double>(count)};
}

// For OPSCOPE_SCOPE_WITH: a number to show in the trace. An integer of 2^53 or more in size is
// shown as text, so that it keeps all its digits.
template <typename T, typename = detail::Number<T>>
detail::ScopeDetail argument(const char *key, T value) noexcept {
  const double number = static_cast<double>(value), exact_below = 9007199254740992.0;
  detail::ScopeDetail it{detail::ScopeDetail::Kind::argument, key, nullptr, number};
  if (std::is_integral<T>::value && number >= exact_below) {
    std::snprintf(it.digits, sizeof it.digits, "%llu", static_cast<unsigned long long>(value));
  } else if (std::is_integral<T>::value && number <= -exact_below) {
    std::snprintf(it.digits, sizeof it.digits, "%lld", static_cast<long long>(value));
  }
  return it;
}

// For OPSCOPE_SCOPE_WITH: text to show in the trace. It is copied when the scope begins.
inline detail::ScopeDetail argument(const char *key, const char *text) noexcept {
  return {detail::ScopeDetail::Kind::argument, key, text, 0};
}

}  // namespace opscope

#ifdef OPSCOPE_OFF

namespace opscope {

// The namespace keeps the linker from taking one kind of Ticket for the other, in a program where
// only some files define OPSCOPE_OFF.
inline namespace compiled_out {

class Ticket {
 public:
  Ticket() noexcept {}
  Ticket(Ticket &&) = default;
  Ticket &operator=(Ticket &&) = default;
  void ready() noexcept {}
};

}  // namespace compiled_out

namespace detail {

struct EnterTicket {
  Ticket &ticket;
};

}  // namespace detail
}  // namespace opscope

#define OPSCOPE_UNEVALUATED_(...) static_cast<void>(sizeof(__VA_ARGS__))
#define OPSCOPE_CHECK_(name) OPSCOPE_UNEVALUATED_(static_cast<const char *>(name))
#define OPSCOPE_COUNTER_(change, domain, name, value) \
  (OPSCOPE_CHECK_("" domain "" name), OPSCOPE_UNEVALUATED_(::opscope::detail::number(value)))

#define OPSCOPE_SCOPE_IN(domain, name) OPSCOPE_CHECK_("" domain "" name)
#define OPSCOPE_SCOPE_WITH(domain, name, ...) \
  (OPSCOPE_SCOPE_IN(domain, name), OPSCOPE_UNEVALUATED_(::opscope::detail::begin_with(__VA_ARGS__)))
#define OPSCOPE_CUSTOM(name) OPSCOPE_CHECK_("" name)
#define OPSCOPE_SCOPE_NAMED(name) OPSCOPE_CHECK_(name)
#define OPSCOPE_SCOPE_NAMED_WITH(domain, name, ...) \
  (OPSCOPE_CHECK_(domain), OPSCOPE_CHECK_(name),    \
   OPSCOPE_UNEVALUATED_(::opscope::detail::begin_with(__VA_ARGS__)))
#define OPSCOPE_TAG(name) OPSCOPE_CHECK_(name)
#define OPSCOPE_WAIT() static_cast<void>(0)
#define OPSCOPE_TICKET_ENTER(ticket) OPSCOPE_UNEVALUATED_(::opscope::detail::EnterTicket{ticket})

#else

namespace opscope {
namespace detail {

// Begins in its constructor and ends in its destructor. One that could not begin does nothing.
class Guard {
 public:
  template <typename Begin, typename... Arguments>
  explicit Guard(Begin begin, Arguments... arguments) noexcept {
    begin(arguments..., &guard_);
  }
  ~Guard() {
    if (guard_ != 0) opscope_end(guard_);
  }
  Guard(const Guard &) = delete;
  Guard &operator=(const Guard &) = delete;

 private:
  opscope_guard guard_ = 0;
};

inline opscope_handle domain(const char *name) noexcept {
  opscope_handle made;
  opscope_domain_create(*name ? name : "default", &made);
  return made;
}

inline opscope_handle event(const char *domain_name, const char *name) noexcept {
  opscope_handle made;
  opscope_event_create_in(domain(domain_name), name, &made);
  return made;
}

inline opscope_handle custom(const char *name) noexcept {
  opscope_handle made;
  opscope_custom_create(name, &made);
  return made;
}

inline opscope_handle counter(const char *domain_name, const char *name) noexcept {
  opscope_handle made;
  opscope_counter_create(domain(domain_name), name, &made);
  return made;
}

inline void set(opscope_handle to, int64_t value) noexcept { opscope_counter_set(to, value); }
inline void set(opscope_handle to, double value) noexcept { opscope_counter_set_double(to, value); }
inline void add(opscope_handle to, int64_t value) noexcept { opscope_counter_add(to, value); }
inline void add(opscope_handle to, double value) noexcept { opscope_counter_add_double(to, value); }

struct EnterTicket;

}  // namespace detail

// Notes the current path and tag when it is made, for work that runs later on any thread. It can
// be moved but not copied. OPSCOPE_TICKET_ENTER uses it up, and it then does nothing.
class Ticket {
 public:
  Ticket() noexcept { opscope_ticket_create(&handle_); }
  Ticket(Ticket &&other) noexcept : handle_(other.release()) {}
  Ticket &operator=(Ticket &&other) noexcept {
    replace(other.release());
    return *this;
  }
  ~Ticket() { replace(nullptr); }

  // Notes that the work's dependencies are met: from now on it waits for a worker.
  void ready() noexcept {
    if (handle_ != nullptr) opscope_ticket_ready(handle_);
  }

 private:
  friend struct detail::EnterTicket;

  opscope_handle release() noexcept {
    const opscope_handle released = handle_;
    handle_ = nullptr;
    return released;
  }
  void replace(opscope_handle next) noexcept {
    if (handle_ != nullptr) opscope_destroy(handle_);
    handle_ = next;
  }

  opscope_handle handle_ = nullptr;
};

// A function object for Guard, which enters the ticket.
struct detail::EnterTicket {
  void operator()(opscope_guard *guard) const noexcept {
    if (ticket.handle_ != nullptr) opscope_ticket_enter(ticket.release(), guard);
  }

  Ticket &ticket;
};

}  // namespace opscope

#define OPSCOPE_PASTE_(left, right) left##right
#define OPSCOPE_JOIN_(left, right) OPSCOPE_PASTE_(left, right)
#define OPSCOPE_GUARD_(...) \
  const ::opscope::detail::Guard OPSCOPE_JOIN_(opscope_guard_, __COUNTER__)(__VA_ARGS__)
#define OPSCOPE_ONCE_(make) \
  [] { static const opscope_handle opscope_event_ = ::opscope::detail::make; return opscope_event_; }()
#define OPSCOPE_COUNTER_(change, domain, name, value)                   \
  ::opscope::detail::change(OPSCOPE_ONCE_(counter("" domain, "" name)), \
                            ::opscope::detail::number(value))

#define OPSCOPE_SCOPE_IN(domain, name) \
  OPSCOPE_GUARD_(opscope_scope_begin, OPSCOPE_ONCE_(event("" domain, "" name)))
#define OPSCOPE_SCOPE_WITH(domain, name, ...)                \
  OPSCOPE_GUARD_(::opscope::detail::begin_with(__VA_ARGS__), \
                 OPSCOPE_ONCE_(event("" domain, "" name)))
#define OPSCOPE_CUSTOM(name) OPSCOPE_GUARD_(opscope_scope_begin, OPSCOPE_ONCE_(custom("" name)))
#define OPSCOPE_SCOPE_NAMED(name) \
  OPSCOPE_GUARD_(opscope_scope_begin_named, "", static_cast<const char *>(name))
#define OPSCOPE_SCOPE_NAMED_WITH(domain, name, ...)                                             \
  OPSCOPE_GUARD_(::opscope::detail::begin_with(__VA_ARGS__), static_cast<const char *>(domain), \
                 static_cast<const char *>(name))
#define OPSCOPE_TAG(name) OPSCOPE_GUARD_(opscope_tag_begin, static_cast<const char *>(name))
#define OPSCOPE_WAIT() OPSCOPE_GUARD_(opscope_wait_begin)
#define OPSCOPE_TICKET_ENTER(ticket) OPSCOPE_GUARD_(::opscope::detail::EnterTicket{ticket})

#endif  // OPSCOPE_OFF

#define OPSCOPE_SCOPE(name) OPSCOPE_SCOPE_IN("", name)
#define OPSCOPE_COUNTER_SET(domain, name, value) OPSCOPE_COUNTER_(set, domain, name, value)
#define OPSCOPE_COUNTER_ADD(domain, name, amount) OPSCOPE_COUNTER_(add, domain, name, amount)

#endif  // OPSCOPE_HPP
