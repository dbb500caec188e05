// Joins the calls of several threads into batches for the GPU.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "kernels/cuda/runtime/owned.h"

namespace convlane::cuda {

// Thread-safe. Its threads never end, so it must never be destroyed.
template <class Item>
class BatchStage {
 public:
  using BatchSize = std::function<size_t(size_t waiting)>;
  using QueueBatch = std::function<absl::Status(std::span<const Item>, cudaStream_t)>;

  // Starts a thread that takes the items that wait, queues their work, and sleeps until it is done.
  // `batch_size` says how many to take of so many.
  absl::Status AddThread(BatchSize batch_size, QueueBatch queue) {
    // Ahead of the networks, which are what waits for this work.
    ASSIGN_OR_RETURN(OwnedStream stream, NewStream(/*priority=*/-1));
    ASSIGN_OR_RETURN(OwnedEvent idle, NewEvent(kForSleeping));
    std::thread([this, batch_size = std::move(batch_size), queue = std::move(queue),
                 stream = std::move(stream), idle = std::move(idle)] {
      cudaSetDevice(0);  // nvJPEG fails on a thread that has no context yet.
      while (true) RunBatch(batch_size, queue, stream.get(), idle.get());
    }).detach();
    return absl::OkStatus();
  }

  // The outcome is that of the item's whole batch.
  absl::Status Run(Item item) {
    std::unique_lock lock(mutex_);
    std::future<absl::Status> outcome = waiting_.emplace_back(std::move(item)).outcome.get_future();
    lock.unlock();
    arrived_.notify_one();
    return outcome.get();
  }

 private:
  struct Call {
    Item item;
    std::promise<absl::Status> outcome;
  };

  void RunBatch(const BatchSize& batch_size, const QueueBatch& queue, cudaStream_t stream,
                cudaEvent_t idle) {
    std::vector<Item> items;
    std::vector<std::promise<absl::Status>> outcomes;
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !waiting_.empty(); });
    for (const size_t size = batch_size(waiting_.size()); items.size() < size;
         waiting_.pop_front()) {
      items.push_back(std::move(waiting_.front().item));
      outcomes.push_back(std::move(waiting_.front().outcome));
    }
    lock.unlock();

    absl::Status status = queue(items, stream);
    status.Update(ToStatus(SleepUntilIdle(stream, idle), "running a batch"));
    for (std::promise<absl::Status>& outcome : outcomes) outcome.set_value(status);
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Call> waiting_;
};

}  // namespace convlane::cuda
