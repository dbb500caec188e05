#include "client/command/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace convlane::command {
namespace {

void Write(std::FILE* stream, std::string text) {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\033[K", stderr);  // Erases the progress bar.
  std::ranges::replace_if(text, [](char c) { return absl::ascii_iscntrl(c) && c != '\n'; }, '?');
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

}  // namespace

void Print(std::string_view text) { Write(stdout, std::string(text)); }
void Note(std::string_view line) { Write(stderr, absl::StrCat("convlane: ", line, "\n")); }

std::string Table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&table, "%-*s", i + 1 < row.size() ? widths[i] + 2 : 0, row[i]);
    }
    table += '\n';
  }
  return table;
}

void ShowProgress(double share, std::string_view text) {
  if (isatty(STDERR_FILENO) == 0) return;
  constexpr int kWidth = 20;
  absl::FPrintF(stderr, "[%-*s] %s\033[K\r", kWidth,
                std::string(static_cast<size_t>(share * kWidth), '#'), text);
}

}  // namespace convlane::command
