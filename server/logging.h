// Where the log goes: to standard error, as text or as a JSON object a line.
#pragma once

namespace convlane {

void StartLogging(bool json);

}  // namespace convlane
