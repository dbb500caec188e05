#pragma once

#include <cstdint>
#include <string>

namespace convlane::watch {

// The least size that the header of a Matroska, WebM or AVI file gives it. It is 0 for other files,
// and for those whose writer never came back to the header.
int64_t StatedSize(const std::string& path);

}  // namespace convlane::watch
