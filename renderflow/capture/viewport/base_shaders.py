"""The GLSL of the base: shadow map filtering, and direct lighting. Vectors are in the space of the view's camera.

A light is a mat4 whose columns are (position, type), (direction, radius), (power, softness) and its cone's terms.
"""

from ...core.viewport.main_lights import FILTER_MARGIN, MAX_MAIN_LIGHTS, MAX_SHADOW_CAMERAS
from .shaders import UniformLayout

LIGHT_TYPES = ("SUN", "POINT", "SPOT", "AREA")
DEFINES = {
    **{f"LIGHT_{name}": float(index) for index, name in enumerate(LIGHT_TYPES)},
    "FILTER_MARGIN": FILTER_MARGIN,
    "MAX_MAIN_LIGHTS": MAX_MAIN_LIGHTS,
}

VISIBILITY_LAYOUT = UniformLayout(
    to_shadow=f"mat4[{MAX_SHADOW_CAMERAS}]",  # to (clip x, clip y, depth, clip w) of each tile of the shadow map
    projection="mat4",
    light="mat4",
    channel_mask="vec4",
    target_size="vec2",
    tile_count="float",
    focus_radius="float",
)
LIGHTING_LAYOUT = UniformLayout(lights=f"mat4[{MAX_MAIN_LIGHTS}]", projection="mat4", light_count="float")

LIGHT_SOURCE = """
#define PI 3.14159265

/* The unit direction to a light, and its distance, which is 1 for a sun. */
vec4 compute_light_ray(mat4 light, vec3 position) {
  if (light[0].w == LIGHT_SUN) return vec4(-light[1].xyz, 1.0);
  vec3 offset = light[0].xyz - position;
  float light_distance = length(offset) + 1e-9;
  return vec4(offset / light_distance, light_distance);
}
vec3 decode_normal(vec4 encoded) {
  return normalize(2.0 * encoded.xyz - 1.0 + 1e-6);
}
"""

# Percentage-closer soft shadows, at the view's size. The taps lie in the surface's plane, so they need little bias.
VISIBILITY_SOURCE = """
#define SEARCH_TAP_COUNT 8
#define FILTER_TAP_COUNT 12
#define GOLDEN_ROTATION mat2(-0.7373689, 0.6754903, -0.6754903, -0.7373689)
/* In texels of the shadow map. */
#define NORMAL_OFFSET 1.2
#define DEPTH_BIAS 1.0
#define MIN_FILTER_RADIUS 1.0
/* Per unit of a tap's distance, for curved surfaces. */
#define SLOPE_BIAS 0.15
#define MIN_N_DOT_L 0.2
/* Blockers are searched for up to this fraction of the light's distance, or of the focus radius for a sun. */
#define MAX_BLOCKER_DISTANCE 0.4
#define MAX_PENUMBRA_TANGENT 0.3

/* How far the nearest caster is in front of a tap, in depth. */
float fetch_blocker_gap(vec4 clip_position, int tile) {
  int tile_size = textureSize(shadow_map, 0).y;
  vec2 uv = 0.5 * clip_position.xy / max(clip_position.w, 1e-9) + 0.5;
  ivec2 texel = ivec2(clamp(uv, 0.0, 0.9999) * float(tile_size));
  return clip_position.z - texelFetch(shadow_map, texel + ivec2(tile * tile_size, 0), 0).r;
}
int find_tile(vec3 position) {
  for (int tile = 0; tile < int(shadow.tile_count); tile++) {
    vec4 clip_position = shadow.to_shadow[tile] * vec4(position, 1.0);
    float margin = tile + 1 < int(shadow.tile_count) ? FILTER_MARGIN : 1.0;
    if (margin * max(abs(clip_position.x), abs(clip_position.y)) < clip_position.w) return tile;
  }
  return -1;
}
float compute_visibility(vec3 position, vec3 surface_normal, int pattern) {
  vec4 ray = compute_light_ray(shadow.light, position);
  int tile = find_tile(position);
  if (tile < 0) return 1.0;
  mat4 to_shadow = shadow.to_shadow[tile];
  float clip_scale = length(vec3(to_shadow[0].x, to_shadow[1].x, to_shadow[2].x));
  float texel_size = 2.0 * (to_shadow * vec4(position, 1.0)).w / (clip_scale * float(textureSize(shadow_map, 0).y));
  vec4 center = to_shadow * vec4(position + NORMAL_OFFSET * texel_size * surface_normal, 1.0);

  vec3 u = normalize(cross(ray.xyz, abs(ray.x) < 0.7 ? vec3(1.0, 0.0, 0.0) : vec3(0.0, 1.0, 0.0)));
  vec3 v = cross(ray.xyz, u), along_ray = ray.xyz / max(dot(surface_normal, ray.xyz), MIN_N_DOT_L);
  vec4 u_step = to_shadow * vec4(u - along_ray * dot(surface_normal, u), 0.0);
  vec4 v_step = to_shadow * vec4(v - along_ray * dot(surface_normal, v), 0.0);

  bool is_sun = shadow.light[0].w == LIGHT_SUN;
  float light_radius = shadow.light[1].w, scale = is_sun ? shadow.focus_radius : ray.w;
  float min_radius = MIN_FILTER_RADIUS * texel_size, bias = DEPTH_BIAS * texel_size;
  float search_radius = light_radius * MAX_BLOCKER_DISTANCE * (is_sun ? scale : 1.0 / (1.0 - MAX_BLOCKER_DISTANCE));
  search_radius = max(min(search_radius, MAX_PENUMBRA_TANGENT * scale), min_radius);

  /* Each pixel of a 2x2 block rotates and shifts the spiral of taps. */
  float angle = 0.5 * PI * float(pattern), phase = (float(pattern) + 0.5) / 4.0;
  vec2 direction = vec2(cos(angle), sin(angle));
  float gap_sum = 0.0, blocker_count = 0.0;
  for (int i = 0; i < SEARCH_TAP_COUNT; i++) {
    float radius = search_radius * float(i) / float(SEARCH_TAP_COUNT - 1);
    float gap = fetch_blocker_gap(center + radius * (direction.x * u_step + direction.y * v_step), tile);
    float is_blocked = step(bias + SLOPE_BIAS * radius, gap);
    gap_sum += is_blocked * gap;
    blocker_count += is_blocked;
    direction = GOLDEN_ROTATION * direction;
  }
  if (blocker_count == 0.0) return 1.0;

  float mean_gap = gap_sum / blocker_count;
  float penumbra = light_radius * mean_gap / (is_sun ? 1.0 : max(center.z - mean_gap, 1e-6));
  penumbra = clamp(penumbra, min_radius, 2.0 * search_radius);
  float lit_count = 0.0;
  for (int i = 0; i < FILTER_TAP_COUNT; i++) {
    float radius = penumbra * sqrt((float(i) + phase) / float(FILTER_TAP_COUNT));
    float gap = fetch_blocker_gap(center + radius * (direction.x * u_step + direction.y * v_step), tile);
    lit_count += step(gap, bias + SLOPE_BIAS * radius);
    direction = GOLDEN_ROTATION * direction;
  }
  return lit_count / float(FILTER_TAP_COUNT);
}

void main() {
  ivec2 pixel = ivec2((0.5 * ndc + 0.5) * shadow.target_size), size = textureSize(emission, 0);
  ivec2 texel = pixel * (size.x / int(shadow.target_size.x));
  float depth = texelFetch(emission, texel, 0).a;
  out_visibility = shadow.channel_mask;
  if (depth >= BACKGROUND_DEPTH) return;
  vec3 position = unproject(shadow.projection, 2.0 * (vec2(texel) + 0.5) / vec2(size) - 1.0, depth);
  int pattern = (pixel.x % 2 * 2 + pixel.y % 2 * 3) % 4;
  out_visibility *= compute_visibility(position, decode_normal(texelFetch(normal, texel, 0)), pattern);
}
"""

# The formulas are those of `core.shading.direct_lighting`.
LIGHTING_SOURCE = """
#define SURFACE_DEPTH_THRESHOLD 0.03
#define MIN_ALPHA_SQUARED 1e-5
#define MIN_N_DOT_V 0.02
/* The glossy color of glass includes its transmission, of which a highlight takes none. */
#define GLASS_REFLECTANCE 0.04

/* Each light's visibility: bilinear for a hard shadow, and the mean of the 2x2 tap patterns for a soft one. */
vec4 sample_visibility(ivec2 texel, float depth) {
  ivec2 size = textureSize(visibility, 0);
  int scale = textureSize(emission, 0).x / size.x;
  vec2 subpixel = vec2(texel - texel / scale * scale) / float(scale);
  vec4 softness = vec4(lighting.lights[0][2].w, lighting.lights[1][2].w,
                       lighting.lights[2][2].w, lighting.lights[3][2].w);
  vec4 sum = vec4(0.0), total_weight = vec4(0.0);
  for (int i = 0; i < 4; i++) {
    ivec2 offset = ivec2(i % 2, i / 2), tap = min(texel / scale + offset, size - 1);
    vec2 axis_weights = mix(1.0 - subpixel, subpixel, vec2(offset));
    float depth_error = abs(texelFetch(emission, tap * scale, 0).a - depth);
    vec4 weight = mix(vec4(axis_weights.x * axis_weights.y + 1e-2), vec4(0.25), softness);
    weight *= depth_error < SURFACE_DEPTH_THRESHOLD * abs(depth) ? 1.0 : 1e-3;
    sum += weight * texelFetch(visibility, tap, 0);
    total_weight += weight;
  }
  return sum / total_weight;
}
float compute_intensity_per_watt(mat4 light, float cos_theta) {
  if (light[0].w == LIGHT_POINT) return 1.0 / (4.0 * PI);
  if (light[0].w == LIGHT_SPOT) return smoothstep(0.0, 1.0, (cos_theta - light[3].x) / light[3].y) / (4.0 * PI);
  return max(light[3].x * cos_theta - sqrt(max(1.0 - cos_theta * cos_theta, 0.0)), 0.0) / light[3].y;
}
float evaluate_ggx(float n_dot_l, float n_dot_v, float n_dot_h, float alpha_squared) {
  float denominator = (1.0 - n_dot_h * n_dot_h) + n_dot_h * n_dot_h * alpha_squared;
  float view_masking = n_dot_l * sqrt(mix(n_dot_v * n_dot_v, 1.0, alpha_squared));
  float light_masking = n_dot_v * sqrt(mix(n_dot_l * n_dot_l, 1.0, alpha_squared));
  return alpha_squared / (PI * denominator * denominator) * n_dot_l / (2.0 * (view_masking + light_masking));
}

void main() {
  ivec2 texel = ivec2((0.5 * ndc + 0.5) * vec2(textureSize(emission, 0)));
  float depth = texelFetch(emission, texel, 0).a;
  out_direct = vec4(0.0, 0.0, 0.0, texelFetch(object_index, texel, 0).r);
  if (depth >= BACKGROUND_DEPTH || lighting.light_count == 0.0) return;
  vec4 encoded_normal = texelFetch(normal, texel, 0), glossy_color = texelFetch(glossy, texel, 0);
  vec3 diffuse_color = texelFetch(diffuse, texel, 0).rgb / PI;
  vec3 position = unproject(lighting.projection, ndc, depth), surface_normal = decode_normal(encoded_normal);
  vec3 to_camera = is_orthographic(lighting.projection) ? vec3(0.0, 0.0, 1.0) : -normalize(position);
  float n_dot_v = max(dot(surface_normal, to_camera), MIN_N_DOT_V), alpha = glossy_color.a * glossy_color.a;
  vec3 reflectance = glossy_color.rgb * mix(1.0, GLASS_REFLECTANCE, encoded_normal.a);
  vec4 visibilities = sample_visibility(texel, depth);
  for (int i = 0; i < int(lighting.light_count); i++) {
    mat4 light = lighting.lights[i];
    vec4 ray = compute_light_ray(light, position);
    float irradiance = visibilities[i], angular_radius = light[1].w;
    if (light[0].w != LIGHT_SUN) {
      irradiance *= compute_intensity_per_watt(light, -dot(ray.xyz, light[1].xyz));
      irradiance /= ray.w * ray.w + light[1].w * light[1].w + 1e-6;
      angular_radius = atan(light[1].w / ray.w);
    }
    float n_dot_l = max(dot(surface_normal, ray.xyz), 0.0);
    float n_dot_h = clamp(dot(surface_normal, normalize(ray.xyz + to_camera + 1e-6)), 0.0, 1.0);
    float alpha_squared = clamp(alpha * alpha + angular_radius * angular_radius / 4.0, MIN_ALPHA_SQUARED, 1.0);
    vec3 brdf = diffuse_color * n_dot_l + reflectance * evaluate_ggx(n_dot_l, n_dot_v, n_dot_h, alpha_squared);
    out_direct.rgb += max(light[2].rgb, 0.0) * irradiance * brdf;
  }
}
"""
