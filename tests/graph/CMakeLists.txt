add_subdirectory(support)
convlane_test(graph convlane::graph_support)
