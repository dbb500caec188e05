convlane_library(draw PUBLIC convlane::ops PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(convlane_draw convlane_font)
