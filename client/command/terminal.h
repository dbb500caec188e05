// Writing to the user's terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convlane::command {

// Each line goes through Printable, which leaves JSON valid. Print cannot tell a line end in a name
// from its own, so names must be Printable already.
void Print(std::string_view text);  // To the standard output.
// To the standard error, after "convlane: ". Further lines are indented.
void Note(std::string_view message);
// For text that must never be shown. Only before any thread starts.
void ReplaceInNotes(std::string secret, std::string shown);

// A line for each row, in columns as wide as their widest cell. Cells are made Printable.
std::string Table(const std::vector<std::vector<std::string>>& rows);

// Shown on the standard error, if that is a terminal, until the next line is printed.
void ShowProgress(double share, std::string_view text);

}  // namespace convlane::command
