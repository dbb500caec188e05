// An owner for the one kind of object that cuDNN's graph API is made of.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cudnn/library.h"

namespace convlane::cudnn {

// Setters chain, and the first failure, its own or that of a descriptor put into it, becomes its
// status. Copies share the descriptor, and keep those put into it alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  // `value` is one value of `type`, or a vector of them.
  template <class T>
  Descriptor& Set(Name name, Type type, const T& value) {
    if constexpr (requires { value.data(); }) {
      return SetArray(name, type, std::ssize(value), value.data());
    } else {
      return SetArray(name, type, 1, &value);
    }
  }
  Descriptor& Set(Name name, const Descriptor& part) { return Set(name, {&part, 1}); }
  Descriptor& Set(Name name, std::span<const Descriptor> parts);
  Descriptor& Finalize();

  template <class T>
  absl::StatusOr<std::vector<T>> Get(Name name, Type type, int64_t most = 1) const {
    std::vector<T> values(most);
    const absl::StatusOr<int64_t> count = GetArray(name, type, most, values.data());
    if (!count.ok()) return count.status();
    values.resize(*count);
    return values;
  }
  absl::StatusOr<int64_t> GetInt(Name name) const;
  absl::StatusOr<std::vector<Descriptor>> GetParts(Name name, cudnnBackendDescriptorType_t type,
                                                   int64_t most = 1) const;

  const absl::Status& status() const { return state_->status; }
  cudnnBackendDescriptor_t get() const { return state_->handle.get(); }

 private:
  struct Destroy {
    void operator()(cudnnBackendDescriptor_t handle) const { Cudnn()->destroy_descriptor(handle); }
  };
  struct State {
    absl::Status status;
    std::vector<std::shared_ptr<State>> needs;
    std::unique_ptr<void, Destroy> handle;
  };

  Descriptor& SetArray(Name name, Type type, int64_t count, const void* values);
  absl::StatusOr<int64_t> GetArray(Name name, Type type, int64_t most, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace convlane::cudnn
