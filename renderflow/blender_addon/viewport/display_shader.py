"""The GLSL that applies the correction of a `ViewportResult` to the current base.

`current_*` textures are the G-buffers and the direct lighting of this redraw, bottom row first. `previous_*` textures
are the result's `BaseCorrection`, and `keyframe_*` textures that of its keyframe; these have their top row first. The
alpha of `current_emission` and of a `*_direct_gain` is the depth.
"""

from ...capture.viewport.shaders import UniformLayout
from ...core.viewport.frame import CORRECTION_ALBEDO_EPSILON, RELATIVE_DEPTH_TOLERANCE, RINGING_CLAMP

SAMPLED_GBUFFERS = ("diffuse", "glossy", "emission")
SAMPLERS = (
    *(f"current_{name}" for name in (*SAMPLED_GBUFFERS, "direct")),
    *(f"{source}_{name}" for source in ("previous", "keyframe") for name in ("direct_gain", "image", "motion")),
    "keyframe_gain",
)
# The shader must reproject and relight the keyframe as `core.viewport` does, since `keyframe_gain` is relative to that.
DEFINES = {
    "RELATIVE_DEPTH_TOLERANCE": RELATIVE_DEPTH_TOLERANCE,
    "RINGING_CLAMP": RINGING_CLAMP,
    "CORRECTION_ALBEDO_EPSILON": CORRECTION_ALBEDO_EPSILON,
}

DISPLAY_LAYOUT = UniformLayout(
    projection="mat4",
    camera_to_previous="mat4",  # to (clip x, clip y, depth, clip w)
    camera_to_keyframe="mat4",
    previous_indirect_gain="vec4",  # from `compute_indirect_gain`
    keyframe_indirect_gain="vec4",
    rectangle_center="vec2",  # of the rendered rectangle, in the region's normalized device coordinates
    rectangle_half_size="vec2",
    pixel_size="vec2",  # in texture coordinates
    previous_motion_count="float",  # of the matrices from `compute_object_motion`
    keyframe_motion_count="float",
    keyframe_depth_tolerance="float",  # at clip w = 1
    use_reprojection="float",  # this and the next three are 1 or 0
    use_base="float",  # `previous_image` is the indirect term if so, and otherwise the result's pixels
    has_keyframe="float",
    relight_keyframe="float",  # likewise for `keyframe_image`
)

VERTEX_SOURCE = """
void main() {
  ndc = position;
  gl_Position = vec4(display.rectangle_center + position * display.rectangle_half_size, 0.0, 1.0);
}
"""

FRAGMENT_SOURCE = """
/* The relative depth difference above which two pixels show different surfaces. */
#define SURFACE_DEPTH_THRESHOLD 0.1
#define OTHER_SURFACE_WEIGHT 0.1
#define MAX_DEPTH_ERROR 1e30
/* A disoccluded pixel is searched for in four directions, at six distances that double. */
#define SEARCH_TAP_COUNT 24

/* A weighted mean of the result's pixels. */
struct TapAverage {
  vec3 direct_gain;
  vec4 indirect;
  vec4 keyframe_gain;
};

vec4 fetch_clamped(sampler2D source, ivec2 texel) {
  return texelFetch(source, clamp(texel, ivec2(0), textureSize(source, 0) - 1), 0);
}
float sample_nearest_alpha(sampler2D source, vec2 uv) {
  return fetch_clamped(source, ivec2(uv * vec2(textureSize(source, 0)))).a;
}
/* For a texture with its top row first. */
vec2 clip_to_uv(vec4 clip_position) {
  return vec2(0.5, -0.5) * clip_position.xy / max(clip_position.w, 1e-9) + 0.5;
}
/* The relative difference between `expected_depth` and the depth of a pixel of the result. */
float compute_depth_error(ivec2 texel, float expected_depth) {
  float depth = fetch_clamped(previous_direct_gain, texel).a;
  if (depth >= BACKGROUND_DEPTH && expected_depth > 0.1 * BACKGROUND_DEPTH) return 0.0;
  return abs(depth - expected_depth) / (min(abs(depth), abs(expected_depth)) + 1e-6);
}
/* Whether a nearer surface lies within `radius`, so that its color has bled into the pixel. */
bool is_near_occluder(sampler2D emission, vec2 uv, vec2 radius, float depth) {
  float min_depth = depth;
  for (int i = 0; i < 4; i++) {
    min_depth = min(min_depth, sample_nearest_alpha(emission, uv + radius * get_diagonal_offset(i)));
  }
  return depth - min_depth > SURFACE_DEPTH_THRESHOLD * abs(depth);
}
/* Where a point of the current scene was in an earlier revision. */
vec4 undo_object_motion(sampler2D motion, float motion_count, int object_index, vec4 position) {
  return object_index + 1 < int(motion_count) ? fetch_matrix(motion, object_index) * position : position;
}
vec4 sample_current_gbuffer(sampler2D source, vec2 uv) {
  bool is_supersampled = float(textureSize(source, 0).x) * display.pixel_size.x > 1.5;
  return is_supersampled ? sample_antialiased(source, uv, display.pixel_size) : textureLod(source, uv, 0.0);
}
TapAverage blend_tap(TapAverage taps, ivec2 texel, float blend_factor) {
  taps.direct_gain = mix(taps.direct_gain, fetch_clamped(previous_direct_gain, texel).rgb, blend_factor);
  taps.indirect = mix(taps.indirect, fetch_clamped(previous_image, texel), blend_factor);
  taps.keyframe_gain = mix(taps.keyframe_gain, fetch_clamped(keyframe_gain, texel), blend_factor);
  return taps;
}
/* Keys' cubic kernel with a = -0.75, as in torch's grid_sample. */
vec4 compute_cubic_weights(float t) {
  vec4 d = vec4(1.0 + t, t, 1.0 - t, 2.0 - t);
  vec4 inner = (1.25 * d - 2.25) * d * d + 1.0, outer = ((-0.75 * d + 3.75) * d - 6.0) * d + 3.0;
  return vec4(outer.x, inner.yz, outer.w);
}
vec3 sample_keyframe_bicubic(vec2 uv) {
  vec2 pixel = uv * vec2(textureSize(keyframe_image, 0)) - 0.5;
  vec4 x_weights = compute_cubic_weights(fract(pixel.x)), y_weights = compute_cubic_weights(fract(pixel.y));
  vec3 sum = vec3(0.0);
  for (int i = 0; i < 16; i++) {
    ivec2 texel = ivec2(floor(pixel)) + ivec2(i % 4 - 1, i / 4 - 1);
    sum += x_weights[i % 4] * y_weights[i / 4] * fetch_clamped(keyframe_image, texel).rgb;
  }
  return max(sum, RINGING_CLAMP * textureLod(keyframe_image, uv, 0.0).rgb);
}
/* The depth test of the keyframe. Either its nearest or its bilinear depth may pass. */
bool is_visible_in_keyframe(vec4 clip_position, bool is_background, bool allow_occluder) {
  vec2 uv = clip_to_uv(clip_position);
  float expected_depth = clip_position.z;
  float nearest_depth = sample_nearest_alpha(keyframe_direct_gain, uv);
  float bilinear_depth = textureLod(keyframe_direct_gain, uv, 0.0).a;
  if (any(greaterThan(abs(uv - 0.5), vec2(0.5)))) return false;
  if (!allow_occluder && is_near_occluder(keyframe_direct_gain, uv, display.pixel_size, expected_depth)) return false;
  if (is_background) return nearest_depth >= BACKGROUND_DEPTH;
  float tolerance = display.keyframe_depth_tolerance * abs(clip_position.w) +
                    RELATIVE_DEPTH_TOLERANCE * abs(expected_depth);
  return min(abs(nearest_depth - expected_depth), abs(bilinear_depth - expected_depth)) < tolerance;
}

void main() {
  if (max(abs(ndc.x), abs(ndc.y)) > 1.0) discard;
  vec2 current_uv = 0.5 * ndc + 0.5, previous_uv = vec2(current_uv.x, 1.0 - current_uv.y);
  vec2 previous_size = vec2(textureSize(previous_image, 0));
  float depth = sample_nearest_alpha(current_emission, current_uv);
  vec4 camera_position = vec4(unproject(display.projection, ndc, depth), 1.0);
  int object_index = int(sample_nearest_alpha(current_direct, current_uv));
  vec4 previous_position = display.camera_to_previous *
      undo_object_motion(previous_motion, display.previous_motion_count, object_index, camera_position);
  bool is_background = depth >= BACKGROUND_DEPTH;
  bool is_uniform_background = is_background && is_orthographic(display.projection);
  if (display.use_reprojection > 0.0 && !is_uniform_background) {
    previous_uv = clamp(clip_to_uv(previous_position), 0.0, 1.0);
  }
  if (display.use_base == 0.0) {
    out_color = textureLod(previous_image, previous_uv, 0.0);
    return;
  }
  float expected_depth = is_background ? BACKGROUND_DEPTH : previous_position.z;

  /* Bilateral upsampling: bilinear weights, reduced for the taps on another surface. */
  vec2 pixel = previous_uv * previous_size - 0.5, subpixel = fract(pixel);
  ivec2 base_texel = ivec2(floor(pixel));
  TapAverage taps; /* Metal has no struct constructors */
  taps.direct_gain = vec3(0.0);
  taps.indirect = vec4(0.0);
  taps.keyframe_gain = vec4(0.0);
  float total_weight = 1e-12, min_error = MAX_DEPTH_ERROR;
  for (int i = 0; i < 4; i++) {
    ivec2 offset = ivec2(i % 2, i / 2);
    vec2 axis_weights = mix(1.0 - subpixel, subpixel, vec2(offset));
    float depth_error = compute_depth_error(base_texel + offset, expected_depth);
    float depth_weight = depth_error < SURFACE_DEPTH_THRESHOLD ? 1.0 : OTHER_SURFACE_WEIGHT;
    float weight = (axis_weights.x * axis_weights.y + 1e-4) * depth_weight;
    total_weight += weight;
    taps = blend_tap(taps, base_texel + offset, weight / total_weight);
    min_error = min(min_error, depth_error);
  }
  /* Reject the taps if they hold the color of an occluder that has since moved away. */
  if (display.use_reprojection > 0.0 &&
      is_near_occluder(previous_direct_gain, previous_uv, 1.0 / previous_size, expected_depth) &&
      !is_near_occluder(current_emission, current_uv, 2.0 / previous_size, depth)) min_error = MAX_DEPTH_ERROR;
  bool is_disoccluded = min_error > SURFACE_DEPTH_THRESHOLD;
  /* Fill a disocclusion from the nearby pixel with the most similar depth, one pixel clear of the edge. */
  for (int i = 0; i < SEARCH_TAP_COUNT && min_error > SURFACE_DEPTH_THRESHOLD; i++) {
    ivec2 direction = (i % 2 * 2 - 1) * ivec2(i / 2 % 2, 1 - i / 2 % 2);
    ivec2 texel = base_texel + (1 << (i / 4)) * direction;
    float depth_error = max(compute_depth_error(texel, expected_depth),
                            compute_depth_error(texel + direction, expected_depth));
    if (depth_error < min(0.5 * min_error, 1.0)) {
      min_error = depth_error;
      taps = blend_tap(taps, texel + direction, 1.0);
    }
  }

  vec4 diffuse = sample_current_gbuffer(current_diffuse, current_uv);
  vec3 albedo = diffuse.rgb + sample_current_gbuffer(current_glossy, current_uv).rgb + CORRECTION_ALBEDO_EPSILON;
  vec3 base = sample_current_gbuffer(current_direct, current_uv).rgb +
              sample_current_gbuffer(current_emission, current_uv).rgb;
  vec3 indirect_gain = is_background ? vec3(1.0) : display.previous_indirect_gain.rgb;
  out_color = vec4(taps.direct_gain * base + albedo * indirect_gain * taps.indirect.rgb,
                   clamp(diffuse.a + taps.indirect.a, 0.0, 1.0));

  /* Blend in the keyframe at full resolution, with the result's changes to it. */
  if (display.has_keyframe > 0.0 && !is_uniform_background) {
    vec4 keyframe_position = display.camera_to_keyframe *
        undo_object_motion(keyframe_motion, display.keyframe_motion_count, object_index, camera_position);
    bool has_occluder = is_near_occluder(current_emission, current_uv, 1.5 * display.pixel_size, depth);
    if (is_visible_in_keyframe(keyframe_position, is_background, has_occluder)) {
      vec2 uv = clip_to_uv(keyframe_position);
      vec3 color;
      if (display.relight_keyframe > 0.0) {
        indirect_gain = is_background ? vec3(1.0) : display.keyframe_indirect_gain.rgb;
        color = textureLod(keyframe_direct_gain, uv, 0.0).rgb * base +
                albedo * indirect_gain * textureLod(keyframe_image, uv, 0.0).rgb;
      } else {
        color = sample_keyframe_bicubic(uv);
      }
      out_color.rgb = is_disoccluded ? color : mix(out_color.rgb, taps.keyframe_gain.rgb * color, taps.keyframe_gain.a);
    }
  }
  if (out_color.a == 0.0 && is_background) out_color.rgb = vec3(0.0);
}
"""
