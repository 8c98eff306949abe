// Numbers that the Python code has too. The extension exports them, and a test compares the two.
#pragma once

#include <utility>

#include "ffi/image_call.h"
#include "kernels/augment/stage.h"
#include "kernels/compression/compression.h"
#include "kernels/mix.h"
#include "kernels/remap.h"
#include "kernels/space_to_batch/space_to_batch.h"

namespace jaxops {

constexpr std::pair<const char*, int> kSharedConstants[] = {
    {"kind add", int(color::Kind::kAdd)},
    {"kind multiply", int(color::Kind::kMultiply)},
    {"kind contrast_per_channel", int(color::Kind::kContrastPerChannel)},
    {"kind contrast_about_grey", int(color::Kind::kContrastAboutGrey)},
    {"kind saturation_hsv", int(color::Kind::kSaturationHsv)},
    {"kind saturation_blend", int(color::Kind::kSaturationBlend)},
    {"kind hue", int(color::Kind::kHue)},
    {"kind gamma", int(color::Kind::kGamma)},
    {"kind solarize", int(color::Kind::kSolarize)},
    {"kind grayscale", int(color::Kind::kGrayscale)},
    {"kind rgb_to_hsv", int(color::Kind::kRgbToHsv)},
    {"kind hsv_to_rgb", int(color::Kind::kHsvToRgb)},
    {"kind normalize", int(color::Kind::kNormalize)},
    {"kind posterize", int(color::Kind::kPosterize)},
    {"kind color_matrix", int(color::Kind::kColorMatrix)},
    {"kind tone_curve", int(color::Kind::kToneCurve)},
    {"kind erase", int(color::Kind::kErase)},
    {"kind erase_with_noise", int(color::Kind::kEraseWithNoise)},
    {"kind noise", int(color::Kind::kNoise)},
    {"tone equalize", int(tone::Op::kEqualize)},
    {"tone autocontrast", int(tone::Op::kAutocontrast)},
    {"tone adjust_sharpness", int(tone::Op::kSharpness)},
    {"max shared axes", Sharing::kMaxAxes},
    {"tally bytes", tone::kTallyBytes},
    {"max tone channels", tone::kMaxInterleaved},
    {"policy none", int(augment::PolicyOp::kNone)},
    {"policy nearest-exact", int(augment::PolicyOp::kNearest)},
    {"policy bilinear", int(augment::PolicyOp::kLinear)},
    {"policy bicubic", int(augment::PolicyOp::kCubic)},
    {"policy sharpness", int(augment::PolicyOp::kSharpness)},
    {"policy color", int(augment::PolicyOp::kColor)},
    {"policy contrast", int(augment::PolicyOp::kContrast)},
    {"policy autocontrast", int(augment::PolicyOp::kAutocontrast)},
    {"policy equalize", int(augment::PolicyOp::kEqualize)},
    {"policy brightness", int(augment::PolicyOp::kBrightness)},
    {"policy posterize", int(augment::PolicyOp::kPosterize)},
    {"policy solarize", int(augment::PolicyOp::kSolarize)},
    {"policy solarize_add", int(augment::PolicyOp::kSolarizeAdd)},
    {"tie break bits", augment::kTieBreakBits},
    {"max slots", augment::kMaxSlots},
    {"max enhancement", augment::kMaxEnhancement},
    {"max mixed row", kMaxMixedRow},
    {"interpolation nearest-exact", int(augment::Filter::kNearest)},
    {"interpolation bilinear", int(augment::Filter::kLinear)},
    {"interpolation bicubic", int(augment::Filter::kCubic)},
    {"edge constant", int(augment::Edge::kConstant)},
    {"edge edge", int(augment::Edge::kNearest)},
    {"edge reflect", int(augment::Edge::kReflect)},
    {"edge symmetric", int(augment::Edge::kSymmetric)},
    {"window origin", int(augment::WindowField::kOrigin)},
    {"window step", int(augment::WindowField::kStep)},
    {"window length", int(augment::WindowField::kLength)},
    {"window low", int(augment::WindowField::kLow)},
    {"window high", int(augment::WindowField::kHigh)},
    {"window resized", int(augment::WindowField::kResized)},
    {"window first", int(augment::WindowField::kFirst)},
    {"window direction", int(augment::WindowField::kDirection)},
    {"window begin", int(augment::WindowField::kBegin)},
    {"window end", int(augment::WindowField::kEnd)},
    {"window fields", augment::kWindowFields},
    {"max side", augment::kMaxSide},
    {"max resized", augment::kMaxResized},
    {"max blurred side", augment::kMaxBlurredSide},
    {"max radius", augment::kMaxRadius},
    {"max adjustments", augment::kMaxAdjustments},
    {"max views", augment::kMaxViews},
    {"remap warp floats", kRemapWarpFloats},
    {"max turns", augment::kMaxTurns},
    {"workspace alignment", kWorkspaceAlignment},
    {"patch rows", augment::kPatchRows},
    {"patch columns", augment::kPatchColumns},
    {"pixels per partial sum", color::kPixelsPerPartialSum},
    {"max spatial axes", space_batch::kMaxSpatialAxes},
    {"most marks", kMostMarks},
    {"scan tile bytes", kScanTileBytes},
};

}  // namespace jaxops
