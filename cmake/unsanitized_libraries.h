// Comes before every source of a sanitizer build. Under a sanitizer, the headers of Abseil,
// protobuf and gRPC add members to their types and poison their spare bytes. The installed
// libraries do neither, so the headers must not learn of it.
#pragma once

#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#define GRPC_ASAN_SUPPRESSED
#define GRPC_TSAN_SUPPRESSED
