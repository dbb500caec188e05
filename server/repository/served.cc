#include "server/repository/served.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "server/repository/not_found.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr std::string_view kFramesSuffix = ".frames";

}  // namespace

absl::Status AsText(const absl::Status& status) {
  const std::string line = absl::StrReplaceAll(status.message(), {{"\n", "; "}});
  const bool is_text = IsUtf8(line) && std::ranges::none_of(line, absl::ascii_iscntrl);
  return {status.code(), is_text ? line : absl::CHexEscape(line)};
}

absl::Status CannotLoad(std::string_view name, const absl::Status& why) {
  return Invalid("model ", Quoted(name), " cannot load: ", why.message());
}

std::shared_ptr<const Served> ServedModels::Find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = served_.find(name);
  return found == served_.end() ? nullptr : found->second;
}

absl::StatusOr<Repository::Description> ServedModels::Describe(std::string_view name,
                                                               std::string_view version) const {
  std::string_view base = name;
  std::shared_ptr<const Served> served = Find(name);
  if (!served && absl::ConsumeSuffix(&base, kFramesSuffix)) served = Find(base);
  if (!served) return UnknownModel(name, Index());

  int64_t number =
      served->ready.empty() ? served->refused.rbegin()->first : served->ready.rbegin()->first;
  if (!version.empty() && !absl::SimpleAtoi(version, &number)) {
    return Invalid("the model's version is ", Quoted(version), "; it must be a number");
  }
  const auto ready = served->ready.find(number);
  if (ready == served->ready.end()) {
    const auto refused = served->refused.find(number);
    if (refused == served->refused.end()) return UnknownVersion(base, number, Index());
    return absl::UnavailableError(
        absl::StrCat("model ", Quoted(base), " is not ready: ", refused->second.message()));
  }
  const Model& model = *ready->second;
  Repository::Description description{ready->second,
                                      base == name ? &model.tensors() : model.frames()};
  if (description.signature == nullptr) return TakesNoFrames(model);
  for (const auto& [ready_version, handle] : served->ready) {
    description.versions.push_back(ready_version);
  }
  return description;
}

std::vector<Repository::Entry> ServedModels::Index() const {
  std::vector<Repository::Entry> index;
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, served] : served_) {
    std::map<int64_t, Repository::Entry> versions;
    for (const auto& [version, model] : served->ready) versions[version].ready = true;
    for (const auto& [version, why] : served->refused) versions[version].reason = why.message();
    for (const auto& [version, entry] : versions) {
      const bool failed = served->refused.contains(version) && !served->is_unloaded;
      index.push_back({name, version, entry.ready, entry.reason, failed});
    }
  }
  return index;
}

void ServedModels::Publish(const std::string& name, Served served) {
  std::shared_ptr<const Served> old;  // Freeing a model is slow, so it happens after the unlock.
  const std::scoped_lock lock(mutex_);
  if (auto entry = served_.extract(name)) old = std::move(entry.mapped());
  if (served.ready.empty() && served.refused.empty()) return;
  served_[name] = std::make_shared<const Served>(std::move(served));
}

}  // namespace convlane::models
