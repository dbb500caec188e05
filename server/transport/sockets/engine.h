// gRPC's sockets, for a server of camera frames.
//
// gRPC's own receive a frame in some twenty pieces of the heap, and hand each call from thread to
// thread. These receive it where the GPU can read it, and the thread that read it starts the call.
#pragma once

#include "server/transport/sockets/network.h"

namespace convlane::sockets {

// For every gRPC server that this process then starts, and for good. Called once, before gRPC is
// used.
void TakeOverSockets(Network network);

}  // namespace convlane::sockets
