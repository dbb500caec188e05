#include "client/command/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/draw/text.h"

namespace convlane::command {
namespace {

std::vector<std::pair<std::string, std::string>>& Replacements() {
  static std::vector<std::pair<std::string, std::string>> replacements;
  return replacements;
}

std::string PrintableLines(std::string_view text, std::string_view between) {
  return absl::StrJoin(
      absl::StrSplit(text, '\n'), between,
      [](std::string* lines, std::string_view line) { *lines += Printable(line); });
}

void Write(std::FILE* stream, const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\033[K", stderr);  // Erases the progress bar.
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

size_t Width(std::string_view cell) { return OneBytePerCharacter(Printable(cell)).size(); }

}  // namespace

void Print(std::string_view text) { Write(stdout, PrintableLines(text, "\n")); }

void Note(std::string_view message) {
  const std::string shown = absl::StrReplaceAll(message, Replacements());
  Write(stderr, absl::StrCat("convlane: ", PrintableLines(shown, "\n          "), "\n"));
}

void ReplaceInNotes(std::string secret, std::string shown) {
  Replacements().emplace_back(std::move(secret), std::move(shown));
}

std::string Table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      table += Printable(row[i]);
      if (i + 1 < row.size()) table.append(widths[i] + 2 - Width(row[i]), ' ');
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
