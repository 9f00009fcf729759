"""Read and write image files: EXR, passes files, HDRIs, photos, material maps and contact sheets."""
