convlane_test(engine convlane::graph_support)
