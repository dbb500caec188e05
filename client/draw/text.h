// Names, labels and messages that other people chose, made fit to show.
#pragma once

#include <string>
#include <string_view>

namespace convlane {

// Valid UTF-8 on one line. What would steer a terminal, reverse the text or break XML is spelt as
// in JSON, "\u001b", and a byte that is not UTF-8 becomes "?".
std::string Printable(std::string_view text);

// Without the bytes that continue a UTF-8 character.
std::string OneBytePerCharacter(std::string_view text);

}  // namespace convlane
