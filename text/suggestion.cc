#include "text/suggestion.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "text/quoted.h"

namespace convlane {
namespace {

// Names come from clients, and a model may have a great many labels.
constexpr size_t kLongestName = 64;
constexpr size_t kMostCompared = 4096;
constexpr size_t kMostListed = 20;

constexpr size_t kMostSlips = 3;
constexpr size_t kShortestPart = 3;
constexpr size_t kUnrelated = SIZE_MAX;

// The letters to add, drop, change or swap with a neighbour.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

size_t Remoteness(std::string_view given, std::string_view known) {
  if (std::max(given.size(), known.size()) > kLongestName) return kUnrelated;
  const std::string a = absl::AsciiStrToLower(given);
  const std::string b = absl::AsciiStrToLower(known);
  const size_t slips = EditDistance(a, b);
  if (slips <= std::min((a.size() + 1) / 4, kMostSlips)) return slips;
  const bool overlaps = absl::StrContains(b, a) || a.starts_with(b);
  return overlaps && std::min(a.size(), b.size()) >= kShortestPart ? kMostSlips + 1 : kUnrelated;
}

}  // namespace

std::optional<std::string_view> NearestName(std::string_view given, Names known,
                                            std::span<const Synonym> synonyms) {
  std::optional<std::string_view> nearest;
  size_t least = kUnrelated;
  const auto consider = [&](std::string_view spelling, std::string_view name) {
    if (const size_t remoteness = Remoteness(given, spelling); remoteness < least) {
      least = remoteness;
      nearest = name;
    }
  };
  for (const auto name : known.first(std::min(known.size(), kMostCompared))) consider(name, name);
  for (const auto& [theirs, ours] : synonyms) {
    if (std::ranges::count(known, ours) > 0) consider(theirs, ours);
  }
  return nearest;
}

std::string DidYouMean(std::string_view given, Names known, std::span<const Synonym> synonyms) {
  const std::optional<std::string_view> nearest = NearestName(given, known, synonyms);
  return nearest ? absl::StrCat(" (did you mean ", Quoted(*nearest), "?)") : "";
}

std::string ListNames(Names names) {
  const Names listed = names.first(std::min(names.size(), kMostListed));
  std::string text = absl::StrJoin(
      listed, ", ", [](std::string* out, std::string_view name) { *out += Quoted(name); });
  if (listed.size() == names.size()) return text;
  return absl::StrCat(text, " and ", names.size() - listed.size(), " more");
}

}  // namespace convlane
