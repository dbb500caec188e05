// Writing to the user's terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convlane::command {

// Control characters in labels, names and messages become "?". Line ends stay.
void Print(std::string_view text);  // To the standard output.
void Note(std::string_view line);   // To the standard error, after "convlane: ".

// Columns as wide as their widest cell.
std::string Table(const std::vector<std::vector<std::string>>& rows);

// Shown on the standard error, if that is a terminal, until the next line is printed.
void ShowProgress(double share, std::string_view text);

}  // namespace convlane::command
