#include "server/repository/not_found.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

template <class... Parts>
absl::Status NotFound(std::string_view name, const Parts&... parts) {
  return absl::NotFoundError(absl::StrCat("Request for unknown model: ", Quoted(name), parts...));
}

}  // namespace

absl::Status UnknownModel(std::string_view name, std::span<const Repository::Entry> index) {
  std::vector<std::string_view> names;
  for (const Repository::Entry& entry : index) {
    if (names.empty() || names.back() != entry.name) names.push_back(entry.name);
  }
  if (names.empty()) {
    return NotFound(name, " is not found; the server has no models: --models names their folder");
  }
  return NotFound(name, " is not found", DidYouMean(name, names), "; the models are ",
                  ListNames(names));
}

absl::Status UnknownVersion(std::string_view name, int64_t version,
                            std::span<const Repository::Entry> index) {
  std::vector<int64_t> versions;
  for (const Repository::Entry& entry : index) {
    if (entry.name == name) versions.push_back(entry.version);
  }
  return NotFound(name, " version ", version, " is not found; the versions served are ",
                  absl::StrJoin(versions, ", "));
}

absl::Status TakesNoFrames(const Model& model) {
  return NotFound(model.name() + ".frames", " is not found; ", Quoted(model.name()),
                  " takes only its own tensors");
}

}  // namespace convlane::models
