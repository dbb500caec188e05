// The page at /, as it stood in this folder when the server was built.
#pragma once

#include <string_view>

namespace convlane::rest {

extern const std::string_view kPageHtml;
extern const std::string_view kPageCss;
extern const std::string_view kPageJs;
extern const std::string_view kAnswersJs;
extern const std::string_view kDrawingJs;

}  // namespace convlane::rest
