// Scope guards for C++11. Each macro lasts until the end of its block, however that is left.
//
//   OPSCOPE_SCOPE("matmul");            // a literal, which is looked up once
//   OPSCOPE_SCOPE_IN("blas", "gemm");   // with a domain
//   OPSCOPE_CUSTOM("MySigmoid");        // a custom operator
//   OPSCOPE_SCOPE_NAMED(layer.c_str()); // any name, which is looked up each time
//   OPSCOPE_TAG("kv_cache");            // a memory tag
//
// With OPSCOPE_OFF defined, they are type-checked, evaluate nothing and need no library.

#ifndef OPSCOPE_HPP
#define OPSCOPE_HPP

#include "opscope.h"

#ifdef OPSCOPE_OFF

#define OPSCOPE_CHECK_(name) static_cast<void>(sizeof(static_cast<const char *>(name)))
#define OPSCOPE_SCOPE_IN(domain, name) OPSCOPE_CHECK_("" domain "" name)
#define OPSCOPE_CUSTOM(name) OPSCOPE_CHECK_("" name)
#define OPSCOPE_SCOPE_NAMED(name) OPSCOPE_CHECK_(name)
#define OPSCOPE_TAG(name) OPSCOPE_CHECK_(name)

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

inline opscope_handle event(const char *domain_name, const char *name) noexcept {
  opscope_handle domain, made;
  opscope_domain_create(*domain_name ? domain_name : "default", &domain);
  opscope_event_create_in(domain, name, &made);
  return made;
}

inline opscope_handle custom(const char *name) noexcept {
  opscope_handle made;
  opscope_custom_create(name, &made);
  return made;
}

}  // namespace detail
}  // namespace opscope

#define OPSCOPE_PASTE_(left, right) left##right
#define OPSCOPE_JOIN_(left, right) OPSCOPE_PASTE_(left, right)
#define OPSCOPE_GUARD_(...) \
  const ::opscope::detail::Guard OPSCOPE_JOIN_(opscope_guard_, __COUNTER__)(__VA_ARGS__)
#define OPSCOPE_ONCE_(make) \
  [] { static const opscope_handle opscope_event_ = ::opscope::detail::make; return opscope_event_; }()

#define OPSCOPE_SCOPE_IN(domain, name) \
  OPSCOPE_GUARD_(opscope_scope_begin, OPSCOPE_ONCE_(event("" domain, "" name)))
#define OPSCOPE_CUSTOM(name) OPSCOPE_GUARD_(opscope_scope_begin, OPSCOPE_ONCE_(custom("" name)))
#define OPSCOPE_SCOPE_NAMED(name) \
  OPSCOPE_GUARD_(opscope_scope_begin_named, "", static_cast<const char *>(name))
#define OPSCOPE_TAG(name) OPSCOPE_GUARD_(opscope_tag_begin, static_cast<const char *>(name))

#endif  // OPSCOPE_OFF

#define OPSCOPE_SCOPE(name) OPSCOPE_SCOPE_IN("", name)

#endif  // OPSCOPE_HPP
