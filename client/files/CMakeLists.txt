convlane_library(files PUBLIC convlane::picture)
