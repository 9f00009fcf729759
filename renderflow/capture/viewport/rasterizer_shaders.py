"""The GLSL of the G-buffer rasterizer. Its targets are the four of `PackedGBuffers`, and the owner's index."""

from .shaders import UniformLayout

SURFACE_DEFINES = {"ALPHA_CLIP_THRESHOLD": 0.5}

VIEW_LAYOUT = UniformLayout(
    world_to_camera="mat4",
    projection="mat4",
    background_alpha="float",  # 0 for a transparent film
    panorama_width="float",  # pixels; if positive, the target is an equirectangular map of the whole world
)

SURFACE_VERTEX_SOURCE = """
void main() {
  mat4 object_to_owner = fetch_matrix(instance_transforms, first_instance + gl_InstanceID);
  owner_index = object_to_owner[3][3];
  object_to_owner[3][3] = 1.0;
  mat4 object_to_camera = view.world_to_camera * fetch_matrix(owner_transforms, int(owner_index)) * object_to_owner;
  vec3 x = object_to_camera[0].xyz, y = object_to_camera[1].xyz, z = object_to_camera[2].xyz;
  camera_position = (object_to_camera * vec4(position, 1.0)).xyz;
  /* The cofactor matrix transforms normals under any scale. */
  camera_normal = mat3(cross(y, z), cross(z, x), cross(x, y)) * normal;
  texture_uv = (material.texture_transform * vec4(uv, 0.0, 1.0)).xy;
  gl_Position = view.projection * vec4(camera_position, 1.0);
}
"""

SURFACE_FRAGMENT_SOURCE = """
/* The reflectance at normal and at grazing incidence, per unit of specular level. */
#define SPECULAR_TO_F0 0.08
#define SPECULAR_TO_F90 8.0

void main() {
  vec4 texture_color = texture(material_texture, texture_uv);
  vec3 geometric_normal = cross(dFdx(camera_position), dFdy(camera_position));
  if (texture_color.a < ALPHA_CLIP_THRESHOLD * material.use_alpha_clip) discard;
  vec3 to_camera = is_orthographic(view.projection) ? vec3(0.0, 0.0, 1.0) : -normalize(camera_position);
  vec3 shading_normal = normalize(camera_normal);
  if (material.use_backface_culling * dot(shading_normal, to_camera) < 0.0) discard;
  if (dot(shading_normal, geometric_normal) * dot(to_camera, geometric_normal) < 0.0) shading_normal = -shading_normal;

  /* Schlick's Fresnel term, attenuated on rough surfaces. */
  float n_dot_v = clamp(dot(shading_normal, to_camera), 0.0, 1.0), smoothness = 1.0 - material.roughness;
  float grazing_weight = pow(1.0 - n_dot_v, 5.0) * smoothness * smoothness;
  float f0 = SPECULAR_TO_F0 * material.specular, f90 = min(SPECULAR_TO_F90 * material.specular, 1.0);
  float fresnel = mix(f0, f90, grazing_weight);

  vec3 base_color = material.base_constant.rgb + material.base_scale.rgb * texture_color.rgb;
  vec3 radiance = material.emission_constant.rgb + material.emission_scale.rgb * texture_color.rgb;
  float diffuse_weight = (1.0 - material.metallic) * (1.0 - material.transmission);
  out_diffuse = vec4(base_color * diffuse_weight * (1.0 - fresnel), material.alpha);
  out_glossy = vec4(mix(base_color * (1.0 - diffuse_weight), vec3(1.0), fresnel), material.roughness);
  out_normal = vec4(0.5 * shading_normal + 0.5, material.transparency);
  out_emission = vec4(radiance, -camera_position.z);
  out_object_index = vec4(round(owner_index));
}
"""

SHADOW_FRAGMENT_SOURCE = "void main() { out_depth = vec4(-camera_position.z); }"
CLIPPED_SHADOW_FRAGMENT_SOURCE = """
void main() {
  if (textureLod(material_texture, texture_uv, 0.0).a < ALPHA_CLIP_THRESHOLD) discard;
  out_depth = vec4(-camera_position.z);
}
"""

BACKGROUND_FRAGMENT_SOURCE = """
void main() {
  const float pi = 3.14159265;
  vec3 direction = unproject(view.projection, ndc, 1.0) - unproject(view.projection, ndc, 0.0);
  mat3 rotation = mat3(view.world_to_camera[0].xyz, view.world_to_camera[1].xyz, view.world_to_camera[2].xyz);
  direction = transpose(rotation) * normalize(direction);
  float mip_level = 0.0;
  if (view.panorama_width > 0.0) {
    float azimuth = -pi * ndc.x, elevation = -pi * ndc.y * 0.5;
    direction = vec3(cos(elevation) * cos(azimuth), cos(elevation) * sin(azimuth), sin(elevation));
    mip_level = log2(max(float(textureSize(material_texture, 0).x) / view.panorama_width, 1.0));
  }
  direction = (material.texture_transform * vec4(direction, 1.0)).xyz;
  vec2 uv = vec2(-atan(direction.y, direction.x) / (2.0 * pi), atan(direction.z, length(direction.xy)) / pi) + 0.5;
  vec3 texture_color = textureLod(material_texture, uv, mip_level).rgb;
  vec3 radiance = material.emission_constant.rgb + material.emission_scale.rgb * texture_color;
  out_diffuse = vec4(0.0, 0.0, 0.0, view.background_alpha);
  out_glossy = vec4(0.0);
  out_normal = vec4(0.5, 0.5, 0.5, 0.0);
  out_emission = vec4(radiance * view.background_alpha, BACKGROUND_DEPTH);
  out_object_index = vec4(0.0);
}
"""

# Downsample the G-buffers and the direct lighting, and flip them so that the top row is first.
RESOLVE_FRAGMENT_SOURCE = """
/* Four depths are averaged if they agree within this fraction. At a silhouette, the nearest is kept. */
#define MAX_DEPTH_SPREAD 0.02

float fetch_depth(int x, int y) {
  return texelFetch(emission, ivec2(x, y), 0).a;
}

void main() {
  vec2 uv = vec2(0.5, -0.5) * ndc + 0.5, size = vec2(textureSize(emission, 0));
  ivec2 low = ivec2(max(uv * size - 0.25, 0.0)), high = ivec2(min(uv * size + 0.25, size - 1.0));
  vec4 depths = vec4(fetch_depth(low.x, low.y), fetch_depth(low.x, high.y),
                     fetch_depth(high.x, low.y), fetch_depth(high.x, high.y));
  float min_depth = min(min(depths.x, depths.y), min(depths.z, depths.w)), mean_depth = dot(depths, vec4(0.25));
  float depth = mean_depth - min_depth < MAX_DEPTH_SPREAD * abs(min_depth) ? mean_depth : min_depth;
  out_diffuse = sample_downsampled(diffuse, uv, resampling.pixel_size);
  out_glossy = sample_downsampled(glossy, uv, resampling.pixel_size);
  out_normal = sample_downsampled(normal, uv, resampling.pixel_size);
  out_emission = vec4(sample_downsampled(emission, uv, resampling.pixel_size).rgb, depth);
  ivec2 nearest = ivec2(min(depths.x, depths.y) == min_depth ? low.x : high.x,
                        min(depths.x, depths.z) == min_depth ? low.y : high.y);
  out_direct = vec4(sample_downsampled(direct, uv, resampling.pixel_size).rgb, texelFetch(direct, nearest, 0).a);
}
"""
