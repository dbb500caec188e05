// cuDNN's functions, loaded on demand so that programs start where it is not installed.
#pragma once

#include <cudnn_graph.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace convlane::cudnn {

struct Library {
  decltype(&cudnnGetErrorString) error_string = nullptr;
  decltype(&cudnnGetLastErrorString) last_error_string = nullptr;
  decltype(&cudnnCreate) create_handle = nullptr;
  decltype(&cudnnSetStream) set_stream = nullptr;
  decltype(&cudnnBackendCreateDescriptor) create_descriptor = nullptr;
  decltype(&cudnnBackendDestroyDescriptor) destroy_descriptor = nullptr;
  decltype(&cudnnBackendSetAttribute) set_attribute = nullptr;
  decltype(&cudnnBackendGetAttribute) get_attribute = nullptr;
  decltype(&cudnnBackendFinalize) finalize = nullptr;
  decltype(&cudnnBackendExecute) execute = nullptr;
};

// Loads the library on first use. The rest of this folder is for after it has succeeded.
const absl::StatusOr<Library>& Cudnn();

// OK, or a status that says what was being done and how it failed.
absl::Status ToStatus(cudnnStatus_t status, std::string_view doing);

// The calling thread's handle, for two threads must not use one at once.
absl::StatusOr<cudnnHandle_t> ThreadHandle();

}  // namespace convlane::cudnn
