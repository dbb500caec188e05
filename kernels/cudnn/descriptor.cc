#include "kernels/cudnn/descriptor.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::cudnn {

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  state_->status = ToStatus(Cudnn()->create_descriptor(type, &handle), "making a descriptor");
  state_->handle.reset(handle);
}

Descriptor& Descriptor::SetArray(Name name, Type type, int64_t count, const void* values) {
  if (!status().ok()) return *this;
  state_->status = ToStatus(Cudnn()->set_attribute(get(), name, type, count, values),
                            absl::StrCat("setting attribute ", name));
  return *this;
}

Descriptor& Descriptor::Set(Name name, std::span<const Descriptor> parts) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& part : parts) {
    state_->status.Update(part.status());
    state_->needs.push_back(part.state_);
    handles.push_back(part.get());
  }
  return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
}

Descriptor& Descriptor::Finalize() {
  if (status().ok()) state_->status = ToStatus(Cudnn()->finalize(get()), "finishing a descriptor");
  return *this;
}

absl::StatusOr<int64_t> Descriptor::GetArray(Name name, Type type, int64_t most,
                                             void* values) const {
  RETURN_IF_ERROR(status());
  int64_t count = 0;
  RETURN_IF_ERROR(ToStatus(Cudnn()->get_attribute(get(), name, type, most, &count, values),
                           absl::StrCat("reading attribute ", name)));
  return std::min(count, most);
}

absl::StatusOr<int64_t> Descriptor::GetInt(Name name) const {
  int64_t value = 0;
  RETURN_IF_ERROR(GetArray(name, CUDNN_TYPE_INT64, 1, &value).status());
  return value;
}

absl::StatusOr<std::vector<Descriptor>> Descriptor::GetParts(Name name,
                                                             cudnnBackendDescriptorType_t type,
                                                             int64_t most) const {
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < most; ++i) {
    const Descriptor& part = parts.emplace_back(type);
    RETURN_IF_ERROR(part.status());
    part.state_->needs.push_back(state_);
    handles.push_back(part.get());
  }
  ASSIGN_OR_RETURN(const int64_t count,
                   GetArray(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles.data()));
  parts.erase(parts.begin() + count, parts.end());
  return parts;
}

}  // namespace convlane::cudnn
