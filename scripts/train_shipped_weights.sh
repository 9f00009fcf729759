#!/usr/bin/env bash
# The recipe of the weights in renderflow/models/weights. See docs/model-card.md.
#
# Run it with `renderflow` on PATH, in a directory that holds the asset directories of docs/training-assets.tsv.
# It writes datasets to data/, training runs to runs/, and the six checkpoints to runs/final. A second run resumes.
# Keep the commands unindented: tests/training/test_options.py parses the lines that start with `renderflow`.
set -euo pipefail

ASSETS=(assets/hdri assets/models assets/materials)
# The benchmark scenes and photos use these assets.
HELD_OUT_HDRIS=(kloppenheim_05 noon_grass lebombo st_fagans_interior)
HELD_OUT=("${HELD_OUT_HDRIS[@]}" Planks020 painted_wooden_cabinet painted_wooden_cabinet_02 painted_wooden_stool
  sofa_03 wooden_bookshelf_worn)
# Four more HDRIs appear only in the validation set of the surface adapter.
HELD_OUT_SURFACES=("${HELD_OUT_HDRIS[@]}" Planks020 venice_sunset empty_warehouse_01 forest_slope potsdamer_platz)

# Base network.
renderflow dataset -o data/train --clips 617 --seed 1 --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset -o data/valid --clips 32 --seed 2 --reference-samples 192 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train data/train --validation data/valid -o runs/base --steps 38000 --keyframe-steps 0

# Keyframe adapter.
renderflow dataset -o data/sequences --clips 206 --seed 11 --size 128x80 --still-fraction 0 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train data/sequences data/train --validation data/valid -o runs/keyframes --model runs/base \
  --steps 0 --keyframe-steps 24000 --batch-size 6 --learning-rate 0.005 --validation-interval 3000

# Fine-tuning of the keyframe adapter. It overfits so few sequences, so the result is an interpolation of both adapters.
renderflow dataset -o data/tuning --clips 67 --seed 74 --size 96x64 --still-fraction 0 --reference-frames 4 \
  --reference-samples 96 --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset -o data/valid-tuning --clips 16 --seed 73 --size 128x80 --still-fraction 0 --reference-frames 2 \
  --reference-samples 96 --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train data/tuning --validation data/valid-tuning -o runs/tuned --model runs/keyframes \
  --steps 0 --keyframe-steps 4000 --crop-size 48 --learning-rate 0.001
renderflow interpolate runs/keyframes runs/tuned --weight 0.4 -o runs/final

# Viewport network.
renderflow dataset --viewport -o data/orbits --clips 207 --seed 21 --size 128x80 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset --viewport -o data/valid-orbits --clips 12 --seed 22 --size 128x80 --reference-samples 160 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train --viewport data/orbits --validation data/valid-orbits -o runs/viewport \
  --steps 36000 --batch-size 6 --learning-rate 0.005 --validation-interval 2000

# Surface adapter, on the base network in runs/final.
renderflow dataset --photos surface -o data/surfaces --clips 550 --seed 41 --size 128x128 --reference-samples 6 \
  --assets assets/hdri assets/materials scans/train --exclude "${HELD_OUT_SURFACES[@]}"
renderflow dataset --photos surface -o data/more-surfaces --clips 340 --seed 43 --size 128x128 --reference-samples 6 \
  --assets assets/hdri assets/materials scans/train scans/more --exclude "${HELD_OUT_SURFACES[@]}"
renderflow dataset --photos surface -o data/valid-surfaces --clips 30 --seed 42 --size 128x128 --reference-samples 12 \
  --assets assets/hdri scans/valid --exclude "${HELD_OUT_HDRIS[@]}"
renderflow train --photos surface data/surfaces --validation data/valid-surfaces -o runs/photos \
  --model runs/final/renderer.safetensors --steps 11000 --lpips-interval 16
renderflow train --photos surface data/surfaces data/more-surfaces --validation data/valid-surfaces \
  -o runs/tuned-photos --model runs/photos --steps 11000 --lpips-interval 16 --learning-rate 0.0015 --seed 1

# Scene adapter, on the same base network.
renderflow dataset --photos scene -o data/scenes --clips 767 --seed 31 --size 192x128 --reference-samples 6 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset --photos scene -o data/more-scenes --clips 200 --seed 33 --size 192x128 --reference-samples 6 \
  --assets mpfb2 "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset --photos scene -o data/valid-scenes --clips 24 --seed 32 --size 192x128 --reference-samples 16 \
  --assets "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train --photos scene data/scenes --validation data/valid-scenes -o runs/photos \
  --model runs/final/renderer.safetensors --steps 7000 --batch-size 4 --crop-size 96 --lpips-interval 16
renderflow train --photos scene data/scenes data/more-scenes --validation data/valid-scenes \
  -o runs/tuned-photos --model runs/photos --steps 7000 --batch-size 4 --crop-size 96 --lpips-interval 16 \
  --learning-rate 0.0015 --seed 1

# The surface adapter's probe for material priors. A learning rate of 0 keeps its other layers, which scored lower after
# 1,200 steps on these scans.
renderflow train --photos surface lit-scans/train --validation lit-scans/valid -o runs/priors \
  --model runs/tuned-photos --steps 1 --learning-rate 0 --lpips-interval 0

# Relighter and prompt classifier. The relighter's input maps come from the shipped scene adapter.
renderflow dataset --relight -o data/subjects --clips 150 --seed 51 --size 128x128 --reference-samples 4 \
  --assets mpfb2 "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset --relight -o data/more-subjects --clips 200 --seed 57 --size 128x128 --reference-samples 4 \
  --assets mpfb2 "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow dataset --relight -o data/valid-subjects --clips 10 --seed 52 --size 128x128 --reference-samples 8 \
  --assets mpfb2 "${ASSETS[@]}" --exclude "${HELD_OUT[@]}"
renderflow train --relight data/subjects --validation data/valid-subjects -o runs/relighter \
  --steps 4000 --batch-size 3 --crop-size 112 --validation-interval 500 --loss l1+lamps
renderflow train --relight data/subjects data/more-subjects --validation data/valid-subjects -o runs/tuned-relighter \
  --model runs/relighter --steps 8000 --batch-size 3 --crop-size 112 --learning-rate 0.0015 --seed 1 \
  --classifier-steps 3600

cp runs/viewport/viewport.safetensors runs/priors/surface.safetensors runs/tuned-photos/scene.safetensors \
  runs/tuned-relighter/{relighter,light_reader}.safetensors runs/final
