#include "client/load/run.h"

#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/load/recorder.h"
#include "client/load/sender.h"
#include "kernels/backend/resources.h"

namespace convlane::load {
namespace {

using Channels = std::vector<std::shared_ptr<grpc::Channel>>;

constexpr std::chrono::milliseconds kProgressInterval{250};

// When in a frame's period each camera sends, as a rising share of it. Real cameras are not
// synchronised, so their frames bunch; even spacing would flatter the server.
std::vector<double> CameraPhases(int cameras) {
  std::mt19937 random(1);
  std::vector<double> phases(cameras);
  for (double& phase : phases) phase = std::uniform_real_distribution()(random);
  std::ranges::sort(phases);
  return phases;
}

class LoadTest {
 public:
  LoadTest(const client::Connection& connection, const Channels& channels, const Workload& workload,
           const Load& load)
      : load_(load), newest_wins_(workload.newest_wins), video_(workload.video.has_value()) {
    for (int client = 0; client < load.clients; ++client) {
      senders_.push_back((load.streaming ? Sender::Streaming : Sender::Unary)(
          {.workload = &workload,
           .connection = &connection,
           .channel = channels[client % channels.size()],
           .first_request = static_cast<size_t>(client),
           .done = std::bind_front(&LoadTest::OnDone, this, client)}));
    }
  }

  Measurement Run(const OnProgress& on_progress) {
    const std::clock_t cpu_at_start = std::clock();
    std::clock_t cpu_at_end = cpu_at_start;
    Clock::time_point cpu_sampled = start_;
    const std::jthread starter([this] {
      load_.fps ? SendOnSchedule() : SendFirstFrames();
      if (video_) std::ranges::for_each(senders_, &Sender::Flush);
      AddWork(-1);
    });
    for (bool finished = false; !finished;) {
      finished = WaitUntilFinished(kProgressInterval);
      const Clock::time_point now = Clock::now();
      if (cpu_sampled < recorder_.end()) {  // Waiting for a backlog would dilute it.
        cpu_at_end = std::clock();
        cpu_sampled = now;
      }
      for (const std::unique_ptr<Sender>& sender : senders_) sender->CheckTimeout(now);
      on_progress(std::min(1.0, Seconds(now - start_) / (recorder_.end() - start_)),
                  recorder_.Snapshot(now));
    }
    Measurement result = recorder_.Snapshot(recorder_.end());
    result.cpu_cores = static_cast<double>(cpu_at_end - cpu_at_start) / CLOCKS_PER_SEC /
                       Seconds(cpu_sampled - start_).count();
    result.available_cores = UsableCores();
    return result;
  }

 private:
  void SendFirstFrames() {
    for (int client = 0; client < load_.clients; ++client) Send(client, Clock::now());
  }

  void SendOnSchedule() {
    prctl(PR_SET_TIMERSLACK, 1);  // By default a sleep ends 50 us late, which counts as latency.
    const std::vector<double> phases = CameraPhases(load_.clients);
    for (int64_t frame = 0;; ++frame) {
      for (int camera = 0; camera < load_.clients; ++camera) {
        const Clock::time_point due = start_ + std::chrono::round<Clock::duration>(
                                                   Seconds((frame + phases[camera]) / *load_.fps));
        if (due >= recorder_.end()) return;
        std::this_thread::sleep_until(due);
        const Clock::time_point now = Clock::now();
        // Catching up on frames whose successors are due would put this thread further behind.
        if (newest_wins_ && Seconds(now - due).count() * *load_.fps >= 1) {
          recorder_.Sent(due, now);
          recorder_.Finished(due, now, {.status = absl::AbortedError(""), .dropped = true});
        } else {
          Send(camera, due);
        }
      }
    }
  }

  void Send(int client, Clock::time_point due) {
    AddWork(1);
    recorder_.Sent(due, Clock::now());
    senders_[client]->Send(due);
  }

  void OnDone(int client, Clock::time_point due, const Outcome& outcome) {
    const Clock::time_point now = Clock::now();
    recorder_.Finished(due, now, outcome);
    if (!load_.fps && now < recorder_.end()) Send(client, Clock::now());
    AddWork(-1);  // Last: it may end the test.
  }

  void AddWork(int change) {
    const std::scoped_lock lock(mutex_);
    work_ += change;
    if (work_ == 0) finished_.notify_one();
  }

  bool WaitUntilFinished(Clock::duration timeout) {
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, timeout, [&] { return work_ == 0; });
  }

  const Load load_;
  const bool newest_wins_;
  const bool video_;
  const Clock::time_point start_ = Clock::now();
  Recorder recorder_{load_, start_};
  std::vector<std::unique_ptr<Sender>> senders_;

  std::mutex mutex_;
  std::condition_variable finished_;
  int64_t work_ = 1;  // The frames in flight, and the thread that starts them.
};

}  // namespace

absl::StatusOr<Measurement> Run(const client::Connection& connection, const Workload& workload,
                                const Load& load, const OnProgress& on_progress) {
  RETURN_IF_ERROR(client::CheckToken(connection));
  Channels channels(std::min(load.clients, load.connections));
  for (std::shared_ptr<grpc::Channel>& channel : channels) {
    channel = client::OpenChannel(connection);
    channel->GetState(/*try_to_connect=*/true);
  }
  const auto deadline = absl::ToChronoTime(absl::Now() + connection.timeout);
  for (const std::shared_ptr<grpc::Channel>& channel : channels) {
    if (!channel->WaitForConnected(deadline)) {
      return absl::UnavailableError(
          absl::StrCat("could not open ", channels.size(), " connections to ", connection.address));
    }
  }
  return LoadTest(connection, channels, workload, load).Run(on_progress);
}

}  // namespace convlane::load
