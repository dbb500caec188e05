#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/function.h"
#include "kernels/ops/primitive.h"

namespace convlane {

// Inputs of one shape -> activation(function(inputs)). Broadcast first, through the view.
// Inputs are all floats or all of one other type, apart from kWhere's BOOL condition.
// Comparisons give BOOL. Only floats take an activation.
struct Elementwise {
  Function function = Function::kIdentity;
  Activation activation;
};

const Rules<Elementwise>& RulesOf(const Elementwise&);

}  // namespace convlane
