#include "server/engine/weights.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/thread_pool.h"
#include "kernels/ops/arithmetic.h"
#include "server/engine/arena.h"

namespace convlane::engine {
namespace {

constexpr int64_t kBytesPerThread = int64_t{1} << 20;
constexpr size_t kHashedBytes = 256;

// Weights to fill, and how.
struct Job {
  const Packing* packing = nullptr;
  Weights* weights = nullptr;
};

std::shared_ptr<Weights> Unpacked(const Packing& packing, std::span<const Buffer> buffers) {
  auto weights = std::make_shared<Weights>();
  weights->format = packing.format;
  weights->bytes = packing.bytes;
  for (const int buffer : packing.constants)
    weights->constants.push_back(*buffers[buffer].constant);
  return weights;
}

bool Equal(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type()) return false;
  return a.bytes().data() == b.bytes().data() ||
         std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0;
}

bool Equal(const Weights& a, const Weights& b) {
  return a.format == b.format && a.bytes == b.bytes &&
         std::ranges::equal(a.constants, b.constants,
                            [](const Tensor& x, const Tensor& y) { return Equal(x, y); });
}

size_t HashOf(const Weights& weights) {
  size_t hash = absl::HashOf(weights.format, weights.bytes);
  for (const Tensor& tensor : weights.constants) {
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()),
                                 tensor.bytes().size());
    hash = absl::HashOf(hash, bytes.substr(0, kHashedBytes));
  }
  return hash;
}

// One allocation for all: each of a GPU's is slow, and rounded up.
absl::Status Allocate(std::span<const Job> jobs, Device& device) {
  if (jobs.empty()) return absl::OkStatus();
  int64_t bytes = 0;
  for (const Job& job : jobs) bytes += AllocatedBytes(job.weights->bytes);
  ASSIGN_OR_RETURN(const Memory slab, device.Allocate(bytes));
  std::byte* next = slab.get();
  for (const Job& job : jobs) {
    job.weights->memory = Memory(slab, next);
    next += AllocatedBytes(job.weights->bytes);
  }
  return absl::OkStatus();
}

absl::Status Fill(std::vector<Job> jobs, Device& device, Queue& queue) {
  if (jobs.empty()) return absl::OkStatus();
  // Largest first, so that the threads end together.
  std::ranges::sort(jobs, std::greater<>(), [](const Job& job) { return job.weights->bytes; });
  std::vector<std::byte*> targets;
  std::vector<Tensor> packed;
  int64_t bytes = 0;
  for (const Job& job : jobs) {
    bytes += job.weights->bytes;
    if (device.is_host()) {
      targets.push_back(job.weights->memory.get());
      continue;
    }
    const int64_t words = CeilDiv(job.weights->bytes, SizeOf(DType::kInt64));
    ASSIGN_OR_RETURN(TensorType type, TensorType::Make(DType::kInt64, {words}));
    targets.push_back(packed.emplace_back(std::move(type)).mutable_bytes().data());
  }

  std::vector<absl::Status> statuses(jobs.size());
  OnThreads(std::ssize(jobs), bytes / kBytesPerThread, [&](int64_t i) {
    const Weights& weights = *jobs[i].weights;
    statuses[i] = jobs[i].packing->pack(weights.constants, std::span(targets[i], weights.bytes));
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  if (device.is_host()) return absl::OkStatus();

  absl::Status status;
  for (size_t i = 0; i < jobs.size() && status.ok(); ++i) {
    status = queue.Copy(jobs[i].weights->memory.get(), targets[i], jobs[i].weights->bytes);
  }
  status.Update(queue.Wait());
  return status;
}

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<Weights>>> WeightStore::Get(
    std::span<const Packing> packings, std::span<const Buffer> buffers, Device& device,
    Queue& queue) {
  // Held while packing, so that no plan finds weights that are not ready. After a failure the new
  // ones expire before it is released.
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_hash_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<std::shared_ptr<Weights>> result;
  std::vector<Job> jobs;
  for (const Packing& packing : packings) {
    std::shared_ptr<Weights> wanted = Unpacked(packing, buffers);
    const size_t hash = HashOf(*wanted);
    std::shared_ptr<Weights> found;
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end && !found; ++entry) {
      found = entry->second.lock();
      if (found && !Equal(*found, *wanted)) found = nullptr;
    }
    if (!found) {
      found = std::move(wanted);
      by_hash_.emplace(hash, found);
      jobs.push_back({&packing, found.get()});
    }
    result.push_back(std::move(found));
  }
  RETURN_IF_ERROR(Allocate(jobs, device));
  RETURN_IF_ERROR(Fill(std::move(jobs), device, queue));
  return result;
}

int64_t WeightStore::device_bytes() const {
  const std::scoped_lock lock(mutex_);
  int64_t bytes = 0;
  for (const auto& entry : by_hash_) {
    if (const auto weights = entry.second.lock()) bytes += AllocatedBytes(weights->bytes);
  }
  return bytes;
}

absl::StatusOr<std::vector<std::shared_ptr<Weights>>> Pack(std::span<const Packing> packings,
                                                           std::span<const Buffer> buffers,
                                                           Device& device, Queue& queue) {
  std::vector<std::shared_ptr<Weights>> result;
  std::vector<Job> jobs;
  for (const Packing& packing : packings) {
    jobs.push_back({&packing, result.emplace_back(Unpacked(packing, buffers)).get()});
  }
  RETURN_IF_ERROR(Allocate(jobs, device));
  RETURN_IF_ERROR(Fill(std::move(jobs), device, queue));
  return result;
}

absl::Status Repack(std::span<const std::shared_ptr<Weights>> weights,
                    std::span<const Packing> packings, std::span<const Buffer> buffers,
                    Device& device, Queue& queue) {
  std::vector<Job> jobs;
  for (size_t i = 0; i < packings.size(); ++i) {
    bool changed = false;
    for (size_t j = 0; j < packings[i].constants.size(); ++j) {
      const int buffer = packings[i].constants[j];
      if (buffer >= std::ssize(buffers)) continue;  // The back end's own.
      Tensor& held = weights[i]->constants[j];
      const std::optional<Tensor>& given = buffers[buffer].constant;
      if (!given || given->type() != held.type()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "buffer ", buffer, " of the program must be a constant of ", ToString(held.type())));
      }
      if (Equal(*given, held)) continue;
      held = *given;
      changed = true;
    }
    if (changed) jobs.push_back({&packings[i], weights[i].get()});
  }
  return Fill(std::move(jobs), device, queue);
}

}  // namespace convlane::engine
