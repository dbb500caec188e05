#include "server/repository/linker.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {

using pipelines::Pipeline;

Loaded Linker::Find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? Loaded{} : found->second.loaded;
}

void Linker::Set(const std::string& name, Loaded loaded) {
  const bool is_gone = loaded.ready.empty() && loaded.refused.empty();
  entries_[name].loaded = std::move(loaded);
  if (has_started_) Link(name, entries_[name]);
  if (is_gone) entries_.erase(name);
  const auto has_then = [](const auto& version) { return version.second->settings().then_size(); };
  for (auto& [other, entry] : entries_) {
    if (has_started_ && other != name &&
        (std::ranges::any_of(entry.loaded.ready, has_then) ||
         std::ranges::any_of(entry.serving, has_then))) {
      Link(other, entry);
    }
  }
}

void Linker::Start() {
  has_started_ = true;
  for (auto& [name, entry] : entries_) Link(name, entry);
}

absl::Status Linker::Outcome(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.unlinked.empty()) return absl::OkStatus();
  return CannotLoad(name, found->second.unlinked.begin()->second);
}

void Linker::Link(const std::string& name, Entry& entry) {
  Served served{.refused = entry.loaded.refused, .is_unloaded = entry.loaded.is_unloaded};
  std::map<int64_t, pipelines::LoadedHandle> serving;
  std::map<int64_t, absl::Status> unlinked;
  for (const auto& [version, model] : entry.loaded.ready) {
    auto pipeline = Pipeline::Link(model, [&](auto second) { return Second(second, true); });
    if (!pipeline.ok()) {
      const absl::Status& why = unlinked[version] = AsText(pipeline.status());
      served.refused.emplace(version, why);
      if (const auto old = entry.serving.find(version); old != entry.serving.end()) {
        pipeline = Pipeline::Link(old->second, [&](auto second) { return Second(second, false); });
      }
      LOG_IF(ERROR, entry.unlinked[version] != why)
          << "model " << name << " version " << version << " cannot load"
          << (pipeline.ok() ? " (what was serving goes on): " : ": ") << why.message();
    }
    if (!pipeline.ok()) continue;
    LOG_IF(INFO, entry.unlinked.contains(version) && !unlinked.contains(version))
        << "model " << name << " version " << version << ": its pipeline is complete";
    serving[version] = (*pipeline)->first();
    served.ready[version] = *std::move(pipeline);
  }
  entry.serving = std::move(serving);
  entry.unlinked = std::move(unlinked);
  served_.Publish(name, std::move(served));
}

absl::StatusOr<pipelines::LoadedHandle> Linker::Second(std::string_view name,
                                                       bool as_loaded) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    std::vector<std::string_view> names;
    for (const auto& [other, entry] : entries_) names.push_back(other);
    return Invalid("the folder has no such model", DidYouMean(name, names), "; it has ",
                   ListNames(names));
  }
  const Entry& entry = found->second;
  const auto& versions = as_loaded ? entry.loaded.ready : entry.serving;
  if (!versions.empty()) return versions.rbegin()->second;
  const auto& refused = entry.loaded.refused;
  return Invalid("that model is not ready",
                 refused.empty() ? "" : ": " + std::string(refused.rbegin()->second.message()));
}

}  // namespace convlane::models
