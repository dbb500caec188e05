// Answers that have a value for each pixel, drawn over the part of the frame that they cover.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "client/draw/canvas.h"
#include "client/draw/labels.h"
#include "client/library/answer.h"

namespace convlane::command {

inline Rectangle ToRectangle(const client::Box& box) { return {box[0], box[1], box[2], box[3]}; }

// A tint with an outline, which tells neighbours of one colour apart.
absl::Status DrawMask(const client::Mask& mask, Colour colour, Canvas& canvas);

// Tints all but class 0. Returns a label for each named class that has room for one.
std::vector<Label> DrawClassMap(const client::ClassMap& map, Canvas& canvas);

// Three channels are shown as red, green and blue. Otherwise a pixel's value, or the length of its
// vector, goes through a colour map. Returns that map's key.
std::vector<Label> DrawDenseMap(const client::DenseMap& map, Canvas& canvas);

}  // namespace convlane::command
