// A non-owning reference to a callable, like std::function_ref of C++26. It compiles much faster
// than std::function and never allocates. The callable must outlive the reference.
#pragma once

namespace pcanet {

template <class Signature>
class FunctionRef;

template <class... Args>
class FunctionRef<void(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), invoke_([](const void* target, Args... args) {
          (*static_cast<const Callable*>(target))(args...);
        }) {}

  void operator()(Args... args) const { invoke_(callable_, args...); }

 private:
  const void* callable_;
  void (*invoke_)(const void*, Args...);
};

}  // namespace pcanet
