#include "server/repository/repository.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/backend/periodic.h"
#include "server/models/loaded_model.h"
#include "server/repository/errand.h"
#include "server/repository/linker.h"
#include "server/repository/not_found.h"
#include "server/repository/served.h"
#include "server/repository/snapshot.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// For a call to the file system that makes no progress: until the next model's turn, and until
// this one is listed as failed and no longer waited for.
constexpr auto kStallUntilNextModel = 1s;
constexpr auto kStallUntilFailed = 5s;
// The most looks between two tries of a load. Building costs the device's time, and reading little.
constexpr int kMostLooksAfterReading = 4;
constexpr int kMostLooksAfterBuilding = 64;

struct Look {
  Sighting now;
  bool is_finished = false;  // The file that was being written no longer is.
};

// What is known of one name in the folder.
struct Watched {
  Sighting loaded;                  // By the last attempt, whether or not it succeeded.
  std::optional<Sighting> changed;  // By the last look.
  std::set<int64_t> built;          // The versions that serve the files of `loaded`.
  absl::Status outcome;             // Of the last attempt.
  bool has_settings = false;
  bool is_unloaded = false;
  bool is_wanted = false;  // To be read at once, changed or not.
  fs::path unfinished;     // A file whose writer the model waits for.
  // A load that failed for a passing reason is tried again, ever more rarely.
  int looks_between_tries = 0;
  int looks_until_try = 0;
  // These outlast a call only if they have stalled.
  std::optional<Errand<Look>> looking;
  std::optional<Errand<Snapshot>> reading;

  bool HasStalled() {
    return (looking && looking->HasStalled(kStallUntilFailed)) ||
           (reading && reading->HasStalled(kStallUntilFailed));
  }
};

// Whether the fault is the system's, such as too many open files, and not that of the files.
bool MayPass(const absl::Status& read) {
  return !read.ok() && !absl::IsInvalidArgument(read) && !absl::IsUnimplemented(read) &&
         !absl::IsNotFound(read);
}

Look LookAt(const std::string& name, const Listing::mapped_type& entries, const Sighting& loaded,
            const fs::path& unfinished, Writers& writers) {
  Sighting now{.location = Locate(name, entries), .files = loaded.files.Retaken()};
  if (now.location && now.location != loaded.location) {
    // Which files it has is not known until they are read.
    now.files.Note(now.location->settings);
    writers.Watch(now.location->settings.parent_path());
    for (const auto& [version, path] : now.location->versions) {
      now.files.Note(now.location->is_triton ? path / "model.onnx" : path);
      if (now.location->is_triton) writers.Watch(path);
    }
  }
  return {std::move(now), !unfinished.empty() && !absl::IsUnavailable(writers.Check(unfinished))};
}

class FolderRepository : public Repository {
 public:
  FolderRepository(fs::path folder, device::Context& context, Decoders& decoders)
      : folder_(std::move(folder)), context_(context), decoders_(decoders) {}

  absl::Status LoadAll() {
    std::unique_lock lock(loading_);
    ASSIGN_OR_RETURN(const Listing listing, List());
    for (const auto& [name, entries] : listing) {
      watched_[name].is_wanted = true;
      Advance(name, entries);
    }
    for (const auto& [name, entries] : listing) Finish(name, entries, lock).IgnoreError();
    linker_.Start();
    LOG_IF(WARNING, Index().empty() && !folder_.empty())
        << "no models in " << folder_
        << "; it should hold NAME.onnx or NAME/VERSION/model.onnx files";
    return absl::OkStatus();
  }

  absl::StatusOr<ModelHandle> Find(std::string_view name, std::string_view version) const override {
    ASSIGN_OR_RETURN(Description description, Describe(name, version));
    return std::move(description.model);
  }

  absl::StatusOr<Description> Describe(std::string_view name,
                                       std::string_view version) const override {
    return served_.Describe(name, version);
  }

  std::vector<Entry> Index() const override { return served_.Index(); }

  absl::Status Load(std::string_view name) override {
    std::unique_lock lock(loading_);
    ASSIGN_OR_RETURN(const Listing listing, List());
    const auto found = listing.find(name);
    if (found == listing.end()) return UnknownModel(name, Index());
    watched_[found->first].is_wanted = true;
    Advance(found->first, found->second);
    RETURN_IF_ERROR(Finish(found->first, found->second, lock));
    return linker_.Outcome(name);
  }

  absl::Status Unload(std::string_view name) override {
    const std::scoped_lock lock(loading_);
    const Loaded loaded = linker_.Find(name);
    Loaded unloaded{.refused = loaded.refused, .is_unloaded = true};
    for (const auto& [version, model] : loaded.ready) unloaded.refused[version] = {};
    if (unloaded.refused.empty()) return UnknownModel(name, Index());
    for (auto& [version, why] : unloaded.refused) why = absl::UnavailableError("unloaded");
    Watched& watched = watched_[std::string(name)];
    watched.is_unloaded = true;
    watched.is_wanted = false;
    watched.reading.reset();
    Publish(std::string(name), std::move(unloaded));
    LOG(INFO) << "model " << name << ": unloaded";
    return absl::OkStatus();
  }

  void Refresh() override {
    const std::scoped_lock lock(loading_);
    absl::StatusOr<Listing> listing = List();
    if (!listing.ok()) {
      LOG_EVERY_N_SEC(WARNING, 60) << listing.status().message() << "; its models go on serving";
      return;
    }
    for (auto& [name, watched] : watched_) {
      if (listing->try_emplace(name).second) watched.looking.reset();
    }
    for (const auto& [name, entries] : *listing) Advance(name, entries);
  }

  void Watch(std::chrono::milliseconds interval) override {
    watcher_ = std::jthread([this, interval](const std::stop_token& stop) {
      while (SleepUnlessStopped(interval, stop)) Refresh();
    });
  }

  void OnChange(std::function<void()> changed) override {
    const std::scoped_lock lock(loading_);
    changed_ = std::move(changed);
    changed_();
  }

 private:
  absl::StatusOr<Listing> List() const {
    if (folder_.empty()) return Listing();
    writers_->Watch(folder_);
    return ListFolder(folder_);
  }

  // Looks at one name, and loads, reloads or removes its model if that is due. The file system is
  // only touched on errands, so a model whose files hang waits alone.
  void Advance(const std::string& name, const Listing::mapped_type& entries) {
    Watched& watched = watched_[name];
    TakeReading(name, watched);
    if (const std::optional<Look> look = TakeLook(name, entries, watched)) {
      const bool has_settled = std::exchange(watched.changed, look->now) == look->now;
      if (!look->now.location) {
        watched.is_wanted = false;
        watched.outcome = UnknownModel(name, Index());
        if (has_settled || !watched.loaded.location) Remove(name);
        return;
      }
      if (watched.is_wanted ? !watched.reading : has_settled && IsDue(name, watched, *look)) {
        StartReading(watched, look->now);
        TakeReading(name, watched);
      }
    }
    if (watched.HasStalled()) ReportStall(name, watched);
  }

  // Nothing while it stalls.
  std::optional<Look> TakeLook(const std::string& name, const Listing::mapped_type& entries,
                               Watched& watched) {
    if (entries.empty()) return Look{};
    if (!watched.looking) {
      watched.looking = errands_.Start(
          [name, entries, loaded = watched.loaded, unfinished = watched.unfinished,
           writers = writers_] { return LookAt(name, entries, loaded, unfinished, *writers); });
    }
    if (!watched.looking->Await(kStallUntilNextModel)) return std::nullopt;
    return std::exchange(watched.looking, {})->Take();
  }

  // Waits for a model that is wanted, unless it has stalled for long. The others go on meanwhile.
  absl::Status Finish(const std::string& name, const Listing::mapped_type& entries,
                      std::unique_lock<std::mutex>& lock) {
    while (watched_.contains(name)) {
      Watched& watched = watched_.at(name);
      if (watched.HasStalled()) ReportStall(name, watched);
      if ((!watched.is_wanted && !watched.reading) || watched.HasStalled()) return watched.outcome;
      lock.unlock();
      std::this_thread::sleep_for(50ms);
      lock.lock();
      Advance(name, entries);
    }
    return UnknownModel(name, Index());
  }

  static bool IsDue(const std::string& name, Watched& watched, const Look& look) {
    const bool tries_again =
        !watched.reading &&
        (look.is_finished || (watched.looks_between_tries > 0 && --watched.looks_until_try <= 0));
    if (watched.is_unloaded || (look.now == watched.loaded && !tries_again)) return false;
    if (!watched.has_settings || look.now.files.BytesOf(look.now.location->settings) != 0) {
      return true;
    }
    // It would load, but a copy that stalled or failed is likelier than a wish for no settings.
    LOG_EVERY_N_SEC(WARNING, 60) << "model " << name << ": waiting for its settings file, "
                                 << "which is now empty, to be written or removed";
    return false;
  }

  void StartReading(Watched& watched, const Sighting& now) {
    if (watched.is_wanted || now != watched.loaded) {
      watched.built.clear();
      watched.looks_between_tries = 0;
    }
    watched.is_wanted = watched.is_unloaded = false;
    watched.loaded = now;
    watched.reading = errands_.Start([location = *now.location, writers = writers_] {
      return ReadSnapshot(location, *writers);
    });
  }

  // Builds and publishes what has been read, if anything.
  void TakeReading(const std::string& name, Watched& watched) {
    if (!watched.reading || !watched.reading->Await(kStallUntilNextModel)) return;
    Snapshot snapshot = std::exchange(watched.reading, {})->Take();
    if (snapshot.seen != watched.loaded) watched.built.clear();
    watched.loaded = snapshot.seen;
    watched.unfinished = snapshot.unfinished;
    if (const int64_t bytes = snapshot.seen.files.BytesOf(snapshot.seen.location->settings);
        snapshot.unfinished.empty() || bytes > 0) {
      watched.has_settings = bytes > 0;
    }

    Loaded served;
    int most_looks = 0;
    for (auto& [version, network] : snapshot.networks) {
      if (MayPass(network.status()) && snapshot.unfinished.empty()) {
        most_looks = std::max(most_looks, kMostLooksAfterReading);
      }
      const absl::StatusOr<pipelines::LoadedHandle> model =
          network.ok() && watched.built.contains(version)
              ? linker_.Find(name).ready.at(version)
              : Build({name, version}, std::move(network), snapshot.settings);
      if (engine::IsOutOfMemory(model.status())) most_looks = kMostLooksAfterBuilding;
      if (model.ok()) {
        served.ready[version] = *model;
      } else {
        served.refused[version] = AsText(model.status());
      }
    }
    watched.built.clear();
    for (const auto& [version, model] : served.ready) watched.built.insert(version);
    watched.looks_until_try = watched.looks_between_tries =
        std::min(std::max(2 * watched.looks_between_tries, 2), most_looks);
    Replace(name, watched, std::move(served));
  }

  absl::StatusOr<pipelines::LoadedHandle> Build(const LoadedModel::Source& source,
                                                absl::StatusOr<onnx::Model> network,
                                                const Settings& settings) {
    RETURN_IF_ERROR(network.status());
    LOG_IF(INFO, settings.values.precision() == settings::Model::INT8)
        << "model " << source.name << ": calibrating for INT8, which may take minutes";
    ASSIGN_OR_RETURN(std::shared_ptr<const LoadedModel> model,
                     LoadedModel::Load(context_, decoders_, source, *std::move(network), settings));
    LOG(INFO) << "model " << source.name << " version " << source.version << ": "
              << model->Summary();
    for (const std::string& ignored : model->ignored()) {
      LOG(WARNING) << "model " << source.name << ": ignoring " << ignored;
    }
    return model;
  }

  void ReportStall(const std::string& name, Watched& watched) {
    const std::optional<Location>& location = watched.loaded.location;
    // A link such as NAME.pbtxt is looked at in case it leads to a folder.
    if (watched.is_unloaded || (!location && fs::path(name).has_extension())) return;
    // So that it is read again, and the reason goes, once the file system answers.
    watched.looks_between_tries = std::max(watched.looks_between_tries, 1);
    const absl::Status why =
        absl::UnavailableError("the file system does not answer for its files");
    Replace(name, watched, {.refused = {{location ? location->highest_version() : 1, why}}});
  }

  // Where a version was refused, what was serving goes on.
  void Replace(const std::string& name, Watched& watched, Loaded served) {
    const Loaded old = linker_.Find(name);
    const bool keeps_old = !served.refused.empty() && !old.ready.empty();
    if (keeps_old) {
      const bool has_new = !served.ready.empty();
      // One version that stays broken must not keep all that were ever removed.
      for (const auto& [version, model] : old.ready) {
        if (has_new && !watched.loaded.location->versions.contains(version)) continue;
        served.ready.emplace(version, model);
      }
    }
    watched.outcome = absl::OkStatus();
    for (const auto& [version, why] : served.refused) {
      watched.outcome.Update(CannotLoad(name, why));
      if (old.refused.contains(version) && old.refused.at(version) == why) continue;
      LOG(LEVEL(watched.unfinished.empty() ? absl::LogSeverity::kError
                                           : absl::LogSeverity::kWarning))
          << "model " << name << " version " << version << " cannot load"
          << (keeps_old ? " (what was serving goes on): " : ": ") << why.message();
    }
    if (served.ready != old.ready || served.refused != old.refused) {
      Publish(name, std::move(served));
    }
  }

  void Remove(const std::string& name) {
    watched_.erase(name);
    if (!served_.Find(name)) return;
    LOG(INFO) << "model " << name << ": removed";
    Publish(name, {});
  }

  void Publish(const std::string& name, Loaded served) {
    linker_.Set(name, std::move(served));
    if (changed_) changed_();
  }

  const fs::path folder_;
  device::Context& context_;
  Decoders& decoders_;
  const std::shared_ptr<Writers> writers_ = std::make_shared<Writers>();
  ServedModels served_;

  std::mutex loading_;  // Guards what follows, and the changing of served_.
  Linker linker_{served_};
  Errands errands_;
  std::map<std::string, Watched> watched_;
  std::function<void()> changed_;

  std::jthread watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Repository>> Repository::Open(const std::filesystem::path& folder,
                                                             device::Context& context,
                                                             Decoders& decoders) {
  auto repository = std::make_unique<FolderRepository>(folder, context, decoders);
  RETURN_IF_ERROR(repository->LoadAll());
  return repository;
}

}  // namespace convlane::models
