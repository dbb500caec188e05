// The page at /, as it stood in this folder when the server was built.
#pragma once

#include <string_view>

namespace convlane::rest {

extern const std::string_view kPageHtml;
extern const std::string_view kPageCss;
extern const std::string_view kPageJs;

}  // namespace convlane::rest
