#pragma once

#include <type_traits>
#include <utility>

namespace numoe {

template <typename Signature>
class FunctionRef;

/// A borrowed callable. Unlike std::function it never allocates, so it may be used for every token.
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename Callable, typename = std::enable_if_t<std::is_invocable_v<const Callable&, Args...>>>
  FunctionRef(const Callable& callable)
      // NOLINTNEXTLINE(performance-unnecessary-value-param): the callable decides.
      : callable_(&callable), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const Callable*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace numoe
