// Linked into the servers of the tsan preset. These stand before gRPC's functions through which
// its C++ headers, which are instrumented, pass calls from one thread to another.
#include <dlfcn.h>
#include <grpc/grpc.h>

#ifdef CONVLANE_TSAN
#include <sanitizer/common_interface_defs.h>

#include <array>
#endif

#include "server/transport/sockets/grpc_order.h"

namespace {

template <class Function, class... Arguments>
auto CallInOrder(const char* name, Arguments... arguments) {
  convlane::sockets::HandToGrpc();
  const auto result = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(arguments...);
  convlane::sockets::TakeFromGrpc();
  return result;
}

#ifdef CONVLANE_TSAN
// Suppressions need the symbolizer, which cannot start once a test has used up the descriptors.
[[gnu::constructor]] void StartSymbolizer() {
  std::array<char, 256> name{};
  __sanitizer_symbolize_pc(reinterpret_cast<void*>(&StartSymbolizer), "%f", name.data(),
                           name.size());
}
#endif

}  // namespace

extern "C" grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops,
                                                 void* tag, void* reserved) {
  return CallInOrder<decltype(grpc_call_start_batch)>(__func__, call, ops, nops, tag, reserved);
}

extern "C" grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                                 void* reserved) {
  return CallInOrder<decltype(grpc_completion_queue_next)>(__func__, cq, deadline, reserved);
}

// NOLINTBEGIN(*-reserved-identifier,readability-identifier-naming)

// gRPC copies and frees memory under locks that cannot be seen.
extern "C" const char* __tsan_default_options() {
  return "ignore_noninstrumented_modules=1 halt_on_error=1";
}

// A task's own storage is touched before the task can say that gRPC ran it.
extern "C" const char* __tsan_default_suppressions() { return "race_top:internal_any_invocable"; }

// NOLINTEND(*-reserved-identifier,readability-identifier-naming)
