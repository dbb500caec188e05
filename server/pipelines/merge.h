// Makes one list of objects from those that a picture's tiles found, as SAHI does.
#pragma once

#include <optional>

#include "server/pipelines/outputs.h"

namespace convlane::pipelines {

// `found` joins the tiles' answers, in the picture's pixels. Best first, each object takes in those
// of its class that overlap it by half of the smaller box. It keeps its score and keypoints, and
// its box, corners and mask grow to hold theirs. Oriented boxes are compared at their angle.
//
// Under a very low `score_threshold` that would make huge boxes, so duplicates are only dropped.
// Nor does an object below it, which only a tracker asked for, make another grow.
void MergeObjects(std::optional<float> score_threshold, Outputs& found);

// The same for lines of text, until none holds a piece of another.
void MergeLines(Outputs& found);

}  // namespace convlane::pipelines
