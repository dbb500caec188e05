// What a primitive's header needs. Device code includes this file.
#pragma once

namespace convlane {

// Each primitive P declares `const Rules<P>& RulesOf(const P&)`. rules.h says what they hold.
template <class Primitive>
struct Rules;

}  // namespace convlane
