convlane_library(graph_support PUBLIC convlane::engine PRIVATE convlane::cpu)
target_compile_options(convlane_graph_support PRIVATE -O0)
