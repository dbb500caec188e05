// Lets a long run end cleanly on Ctrl-C.
#pragma once

namespace convlane::command {

// From now on, the first SIGINT, SIGTERM or SIGHUP is only noted. A second one kills as usual.
void CatchInterrupts();

// The signal that was noted, or 0. Any thread may ask.
int Interrupt();

}  // namespace convlane::command
