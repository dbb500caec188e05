// What a name that is not known was probably meant to be.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace convlane {

// What other programs call one of our names.
struct Synonym {
  std::string_view theirs;
  std::string_view ours;
};

using Names = std::span<const std::string_view>;

// The one of `known` that is a few slips of the keyboard from `given`, or else is a longer or a
// shorter form of it. Case does not count, and of equals the first wins.
std::optional<std::string_view> NearestName(std::string_view given, Names known,
                                            std::span<const Synonym> synonyms = {});

// " (did you mean 'format'?)", or nothing.
std::string DidYouMean(std::string_view given, Names known, std::span<const Synonym> synonyms = {});

// "'a', 'b'", or the first few and how many more there are.
std::string ListNames(Names names);

}  // namespace convlane
