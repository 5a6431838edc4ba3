// What `kernel<<<grid, block>>>(arguments)` becomes in a program whose host code runs.
#pragma once

// Calls the method of this name in host_calls.py, and throws what that raises. The program's
// framework provides the way, since only that knows how an exception gets back to Python.
inline uint64_t diffharness_ask(const char* method, uint64_t a = 0, uint64_t b = 0, uint64_t c = 0) {
  diffharness_on_host();
  return diffharness_host.ask(method, a, b, c);
}

namespace diffharness {

// allocations.py and host_calls.py mirror these two.
struct Argument { void* bytes; uint64_t size, is_pointer; };
struct Request {
  const char* name;
  void (*entry)(void**);
  void* function;  // null where only the arguments tell which of several it is
  dim3 grid, block;
  uint64_t shared_bytes;
  Argument* arguments;  // the call, then the kernel's own
  uint64_t count;
};

// Turns a kernel's name into its address, unless it names a template or has overloads.
struct AddressOf {
  template <class... P> auto operator()(void (*kernel)(P...)) const { return kernel; }
};

template <class Call, class... A, size_t... i>
__attribute__((no_sanitize("thread", "undefined"))) void enter(void** values, std::index_sequence<i...>) {
  argument<Call>(values[0])(argument<A>(values[i + 1])...);
}

template <class Call, class... A>
__attribute__((no_sanitize("thread", "undefined"))) void entry(void** values) {
  enter<Call, A...>(values, std::index_sequence_for<A...>());
}

template <class Call>
struct Launcher {
  Call call;
  Request request;

  template <class... A, class = decltype(std::declval<Call&>()(std::declval<A&>()...))>
  void operator()(A... values) {
    Argument arguments[] = {{&call, sizeof call}, {(void*)&values, sizeof values, std::is_pointer_v<A>}...};
    request.entry = entry<Call, A...>;
    request.arguments = arguments;
    request.count = 1 + sizeof...(A);
    diffharness_ask("launch", uint64_t(&request));
  }
};

// Where the parameters are known, an argument may also be NULL, 0 or a list in braces.
template <class Call, class... P>
struct TypedLauncher : Launcher<Call> {
  using Launcher<Call>::operator();
  void operator()(P... values) { Launcher<Call>::template operator()<P...>(values...); }
};

template <class Call, class... P>
TypedLauncher<Call, P...> typed(Launcher<Call> launcher, void (*kernel)(P...)) {
  launcher.request.function = reinterpret_cast<void*>(kernel);
  return {launcher};
}

// Launches run one after another, so the stream makes no difference.
template <class Call, class Address>
auto launcher(const char* name, Call call, Address address, dim3 grid, dim3 block,
              size_t shared_bytes = 0, cudaStream_t = nullptr) {
  const Launcher<Call> untyped{call, {name, nullptr, nullptr, grid, block, shared_bytes}};
  if constexpr (std::is_invocable_v<Address, AddressOf>) {
    return typed(untyped, address(AddressOf()));
  } else {
    return untyped;
  }
}

}  // namespace diffharness
