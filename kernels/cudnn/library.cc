#include "kernels/cudnn/library.h"

#include <dlfcn.h>

#include <array>
#include <mutex>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/launch.h"

namespace convlane::cudnn {
namespace {

absl::StatusOr<Library> Load() {
  void* file = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
  bool complete = file != nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = complete ? reinterpret_cast<Function>(dlsym(file, name)) : nullptr;
    complete = function != nullptr;
  };
  Library library;
  find(library.error_string, "cudnnGetErrorString");
  find(library.last_error_string, "cudnnGetLastErrorString");
  find(library.create_handle, "cudnnCreate");
  find(library.set_stream, "cudnnSetStream");
  find(library.create_descriptor, "cudnnBackendCreateDescriptor");
  find(library.destroy_descriptor, "cudnnBackendDestroyDescriptor");
  find(library.set_attribute, "cudnnBackendSetAttribute");
  find(library.get_attribute, "cudnnBackendGetAttribute");
  find(library.finalize, "cudnnBackendFinalize");
  find(library.execute, "cudnnBackendExecute");
  if (complete) return library;
  return absl::UnavailableError(absl::StrCat("cuDNN 9 cannot be loaded: ", dlerror()));
}

// A handle passes from a thread that ends to the next one, and is never destroyed: that waits for
// the whole device, which would break any graph that another thread is capturing.
class HandleLease {
 public:
  ~HandleLease() {
    if (handle_ == nullptr) return;
    const std::scoped_lock lock(spares_.mutex);
    spares_.handles.push_back(handle_);
  }

  absl::StatusOr<cudnnHandle_t> Get() {
    if (handle_ != nullptr) return handle_;
    // cuDNN calls the driver too, which needs the context to be current on this thread.
    RETURN_IF_ERROR(cuda::ToStatus(cudaSetDevice(0), "choosing the GPU"));
    cudnnHandle_t handle = TakeSpare();
    if (handle == nullptr) {
      RETURN_IF_ERROR(ToStatus(Cudnn()->create_handle(&handle), "starting"));
    }
    return handle_ = handle;
  }

 private:
  struct Spares {
    std::mutex mutex;
    std::vector<cudnnHandle_t> handles;
  };

  static cudnnHandle_t TakeSpare() {
    const std::scoped_lock lock(spares_.mutex);
    if (spares_.handles.empty()) return nullptr;
    cudnnHandle_t handle = spares_.handles.back();
    spares_.handles.pop_back();
    return handle;
  }

  static inline Spares& spares_ = *new Spares();  // Outlives every thread.
  cudnnHandle_t handle_ = nullptr;
};

}  // namespace

const absl::StatusOr<Library>& Cudnn() {
  static const auto& library = *new absl::StatusOr<Library>(Load());
  return library;
}

absl::Status ToStatus(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 512> detail{};
  Cudnn()->last_error_string(detail.data(), detail.size());
  const bool out_of_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                             status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat("cuDNN error while ", doing, ": ", Cudnn()->error_string(status), " ",
                       detail.data())};
}

absl::StatusOr<cudnnHandle_t> ThreadHandle() {
  thread_local HandleLease lease;
  return lease.Get();
}

}  // namespace convlane::cudnn
