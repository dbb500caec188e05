convlane_test(picture convlane::picture)
