// The `frames` settings that prepare a picture as transformers' and timm's own code does. What they
// cannot reproduce is refused in `fields`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/settings.pb.h"
#include "server/settings/json_fields.h"

namespace convlane::models {

// From a preprocessor_config.json. `model_type` is config.json's, which old files leave to say
// which processor they are for. Fields whose meaning is unknown are added to `ignored`.
settings::Frames FramesOfImageProcessor(JsonFields& fields, std::string_view model_type,
                                        std::vector<std::string>& ignored);

// From the pretrained_cfg of timm's config.json.
settings::Frames FramesOfTimm(JsonFields& fields);

}  // namespace convlane::models
