#include "server/models/repository.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "server/models/errors.h"
#include "server/models/folder.h"
#include "server/models/loaded_model.h"

namespace convlane::models {
namespace {

constexpr std::string_view kFramesSuffix = ".frames";
constexpr int kMostLooksBetweenTries = 64;

template <class T>
using ByName = std::map<std::string, T, std::less<>>;

// What is served under one name. It is replaced as a whole.
struct Served {
  std::map<int64_t, ModelHandle> ready;
  std::map<int64_t, absl::Status> refused;
  bool lacked_memory = false;  // That is why one was refused.
};

// A model's files at one time.
struct Sighting {
  std::optional<Location> location;  // None if it is gone.
  FileStamps files;

  bool operator==(const Sighting&) const = default;
};

struct Watched {
  Sighting loaded;                  // By the last attempt, whether or not it succeeded.
  std::optional<Sighting> changed;  // By the last Refresh, if it differed.
  bool has_settings = false;
  bool is_unloaded = false;
  // A load that ran out of memory is tried again, ever more rarely.
  int looks_between_tries = 0;
  int looks_until_try = 0;
};

// -1 if there is no such file.
int64_t SettingsBytes(const Location& location) {
  std::error_code ignored;
  return static_cast<int64_t>(std::filesystem::file_size(location.settings, ignored));
}

absl::Status UnknownModel(std::string_view name) {
  return absl::NotFoundError(
      absl::StrCat("Request for unknown model: ", Quoted(name), " is not found"));
}

// Paths and ONNX names may hold any bytes, and a reason is one line in a protobuf string.
absl::Status AsText(const absl::Status& status) {
  const std::string line = absl::StrReplaceAll(status.message(), {{"\n", "; "}});
  const bool is_text = IsUtf8(line) && std::ranges::none_of(line, absl::ascii_iscntrl);
  return {status.code(), is_text ? line : absl::CHexEscape(line)};
}

class FolderRepository : public Repository {
 public:
  FolderRepository(std::filesystem::path folder, std::shared_ptr<Runtime> runtime)
      : folder_(std::move(folder)), runtime_(std::move(runtime)) {}

  absl::Status LoadAll() {
    const std::scoped_lock lock(loading_);
    ASSIGN_OR_RETURN(const ByName<Location> found, List());
    LOG_IF(WARNING, found.empty() && !folder_.empty()) << "no models in " << folder_;
    for (const auto& [name, location] : found) Reload(name, location).IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<ModelHandle> Find(std::string_view name, std::string_view version) const override {
    ASSIGN_OR_RETURN(Description description, Describe(name, version));
    return std::move(description.model);
  }

  absl::StatusOr<Description> Describe(std::string_view name,
                                       std::string_view version) const override {
    std::string_view base = name;
    std::shared_ptr<const Served> served = ServedAs(name);
    if (!served && absl::ConsumeSuffix(&base, kFramesSuffix)) served = ServedAs(base);
    if (!served) return UnknownModel(name);

    int64_t number =
        served->ready.empty() ? served->refused.rbegin()->first : served->ready.rbegin()->first;
    if (!version.empty() && !absl::SimpleAtoi(version, &number)) {
      return Invalid("the model's version is ", Quoted(version), "; it must be a number");
    }
    const auto ready = served->ready.find(number);
    if (ready == served->ready.end()) {
      const auto refused = served->refused.find(number);
      if (refused == served->refused.end()) {
        return absl::NotFoundError(absl::StrCat("Request for unknown model: ", Quoted(name),
                                                " version ", number, " is not found"));
      }
      return absl::UnavailableError(
          absl::StrCat("model ", Quoted(base), " is not ready: ", refused->second.message()));
    }
    const Model& model = *ready->second;
    Description description{ready->second, base == name ? &model.tensors() : model.frames()};
    if (description.signature == nullptr) return UnknownModel(name);
    for (const auto& [ready_version, handle] : served->ready) {
      description.versions.push_back(ready_version);
    }
    return description;
  }

  std::vector<Entry> Index() const override {
    std::vector<Entry> index;
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, served] : served_) {
      std::map<int64_t, Entry> versions;
      for (const auto& [version, model] : served->ready) versions[version].ready = true;
      for (const auto& [version, why] : served->refused) versions[version].reason = why.message();
      for (const auto& [version, entry] : versions) {
        index.push_back({name, version, entry.ready, entry.reason});
      }
    }
    return index;
  }

  absl::Status Load(std::string_view name) override {
    const std::scoped_lock lock(loading_);
    ASSIGN_OR_RETURN(const ByName<Location> found, List());
    const auto location = found.find(name);
    if (location == found.end()) return UnknownModel(name);
    return Reload(location->first, location->second);
  }

  absl::Status Unload(std::string_view name) override {
    const std::scoped_lock lock(loading_);
    const std::shared_ptr<const Served> served = ServedAs(name);
    if (!served) return UnknownModel(name);
    Served unloaded{.refused = served->refused};
    for (const auto& [version, model] : served->ready) unloaded.refused[version] = {};
    for (auto& [version, why] : unloaded.refused) why = absl::UnavailableError("unloaded");
    watched_[std::string(name)].is_unloaded = true;
    Publish(std::string(name), std::move(unloaded));
    LOG(INFO) << "model " << name << ": unloaded";
    return absl::OkStatus();
  }

  void Refresh() override {
    const std::scoped_lock lock(loading_);
    const absl::StatusOr<ByName<Location>> found = List();
    if (!found.ok()) {
      LOG_EVERY_N_SEC(WARNING, 60) << found.status().message() << "; its models go on serving";
      return;
    }
    for (const auto& [name, location] : *found) watched_.try_emplace(name);
    for (auto next = watched_.begin(); next != watched_.end();) {
      auto& [name, watched] = *next;
      Sighting now{.files = watched.loaded.files.Retaken()};
      if (found->contains(name)) now.location = found->at(name);
      // The files of a model that was never read are not known yet.
      if (now.location && !watched.loaded.location) NoteMainFiles(*now.location, now.files);

      const bool has_settled = std::exchange(watched.changed, now) == now;
      if (!now.location && has_settled) {
        LOG_IF(INFO, watched.loaded.location) << "model " << name << ": removed";
        Publish(name, {});
        next = watched_.erase(next);
        continue;
      }
      const bool is_due = watched.looks_between_tries > 0 && --watched.looks_until_try <= 0;
      if (has_settled && (now != watched.loaded || is_due) && !watched.is_unloaded) {
        if (watched.has_settings && SettingsBytes(*now.location) == 0) {
          // It would load, but a copy that stalled or failed is likelier than a wish for no
          // settings.
          LOG_EVERY_N_SEC(WARNING, 60) << "model " << name << ": waiting for its settings file, "
                                       << "which is now empty, to be written or removed";
        } else {
          Reload(name, *now.location).IgnoreError();
        }
      }
      ++next;
    }
  }

  void Watch(std::chrono::milliseconds interval) override {
    watcher_ = std::jthread([this, interval](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any never;
      while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); }))
        Refresh();
    });
  }

 private:
  static void NoteMainFiles(const Location& location, FileStamps& files) {
    files.Note(location.settings);
    for (const auto& [version, path] : location.versions) {
      files.Note(location.is_triton ? path / "model.onnx" : path);
    }
  }

  absl::StatusOr<ByName<Location>> List() const {
    if (folder_.empty()) return ByName<Location>();
    return ListModels(folder_);
  }

  std::shared_ptr<const Served> ServedAs(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = served_.find(name);
    return found == served_.end() ? nullptr : found->second;
  }

  // With no versions, the name is forgotten.
  void Publish(const std::string& name, Served served) {
    std::shared_ptr<const Served> old;  // Freeing a model is slow, so it happens after the unlock.
    const std::scoped_lock lock(mutex_);
    if (auto entry = served_.extract(name)) old = std::move(entry.mapped());
    if (served.ready.empty() && served.refused.empty()) return;
    served_[name] = std::make_shared<const Served>(std::move(served));
  }

  absl::StatusOr<Served> ReadVersions(const std::string& name, const Location& location,
                                      FileStamps& files) {
    RETURN_IF_ERROR(location.problem);
    ASSIGN_OR_RETURN(const Settings settings, ReadSettings(location, files));
    ASSIGN_OR_RETURN(const auto versions, SelectVersions(location, settings));
    Served served;
    for (const auto& [version, file] : versions) {
      const auto model = LoadedModel::Load(runtime_, {name, version, file}, settings, files);
      if (model.ok()) {
        served.ready[version] = *model;
      } else {
        served.refused[version] = AsText(model.status());
        served.lacked_memory |= engine::IsOutOfMemory(model.status());
      }
    }
    // A file that changed meanwhile may not belong with the others.
    if (files.Retaken() != files)
      return absl::AbortedError("its files changed while they were read");
    return served;
  }

  absl::Status Reload(const std::string& name, const Location& location) {
    Watched watched{.loaded = {.location = location}, .has_settings = SettingsBytes(location) > 0};
    absl::StatusOr<Served> read = ReadVersions(name, location, watched.loaded.files);
    if (read.ok() && read->lacked_memory) {
      watched.looks_until_try = watched.looks_between_tries =
          std::clamp(2 * watched_[name].looks_between_tries, 2, kMostLooksBetweenTries);
    }
    watched_[name] = std::move(watched);
    Served served;
    if (read.ok()) {
      served = *std::move(read);
    } else {
      served.refused[location.versions.empty() ? 1 : location.versions.rbegin()->first] =
          AsText(read.status());
    }
    for (const auto& [version, handle] : served.ready) {
      const auto& model = static_cast<const LoadedModel&>(*handle);
      LOG(INFO) << "model " << name << " version " << version << ": " << model.Summary();
      for (const std::string& ignored : model.ignored()) {
        LOG(WARNING) << "model " << name << ": ignoring " << ignored;
      }
    }

    absl::Status status;
    const std::shared_ptr<const Served> old = ServedAs(name);
    const bool keeps_old = !served.refused.empty() && old && !old->ready.empty();
    if (keeps_old) {
      const bool has_new = !served.ready.empty();
      // One version that stays broken must not keep all that were ever removed.
      for (const auto& [version, model] : old->ready) {
        if (!has_new || location.versions.contains(version)) served.ready.emplace(version, model);
      }
    }
    for (const auto& [version, why] : served.refused) {
      LOG(ERROR) << "model " << name << " version " << version << " cannot load"
                 << (keeps_old ? " (what was serving goes on): " : ": ") << why.message();
      status.Update(Invalid("model ", Quoted(name), " cannot load: ", why.message()));
    }
    Publish(name, std::move(served));
    return status;
  }

  const std::filesystem::path folder_;
  const std::shared_ptr<Runtime> runtime_;

  std::mutex loading_;  // Taken before mutex_. Guards watched_, and the changing of served_.
  ByName<Watched> watched_;

  mutable std::mutex mutex_;
  ByName<std::shared_ptr<const Served>> served_;

  std::jthread watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Repository>> Repository::Open(const std::filesystem::path& folder,
                                                             engine::Backends& backends,
                                                             const Options& options) {
  auto repository =
      std::make_unique<FolderRepository>(folder, std::make_shared<Runtime>(backends, options));
  RETURN_IF_ERROR(repository->LoadAll());
  return repository;
}

}  // namespace convlane::models
