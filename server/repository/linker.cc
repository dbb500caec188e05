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
        (std::ranges::any_of(entry.loaded.ready, has_then) || !entry.unlinked.empty())) {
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
  decltype(entry.serving) serving;
  std::map<int64_t, absl::Status> unlinked;
  for (const auto& [version, model] : entry.loaded.ready) {
    const auto found = entry.serving.find(version);
    const std::shared_ptr<const Pipeline> old =
        found == entry.serving.end() ? nullptr : found->second;
    const bool is_same = old && old->first() == model && old->second_models().empty();
    auto pipeline =
        is_same ? old : Pipeline::Link(model, [&](auto second) { return Second(second, true); });
    if (!pipeline.ok()) {
      const absl::Status& why = unlinked[version] = AsText(pipeline.status());
      served.refused.emplace(version, why);
      if (old) {
        pipeline = Pipeline::Link(old->first(), [&](auto second) { return Second(second, false); });
      }
      LOG_IF(ERROR, entry.unlinked[version] != why)
          << "model " << name << " version " << version << " cannot load"
          << (pipeline.ok() ? " (what was serving goes on): " : ": ") << why.message();
    }
    if (!pipeline.ok()) continue;
    LOG_IF(INFO, entry.unlinked.contains(version) && !unlinked.contains(version))
        << "model " << name << " version " << version << ": its pipeline is complete";
    served.ready[version] = serving[version] = *std::move(pipeline);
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
    return Invalid("the folder has no such model", DidYouMean(name, names));
  }
  const Entry& entry = found->second;
  if (as_loaded && !entry.loaded.ready.empty()) return entry.loaded.ready.rbegin()->second;
  if (!as_loaded && !entry.serving.empty()) return entry.serving.rbegin()->second->first();
  const auto& refused = entry.loaded.refused;
  return Invalid("that model is not ready",
                 refused.empty() ? "" : ": " + std::string(refused.rbegin()->second.message()));
}

}  // namespace convlane::models
