# Each target makes its own environment. Each bpy wheel is built for one Python: 3.13, or 3.11 up to Blender 5.0.
find_python = $(or $(shell scripts/find_python.sh $(1)),$(error Python $(1) is not installed, and uv could not download it))
PYTHON ?= $(call find_python,3.13)
OLDER_PYTHON ?= $(call find_python,3.11)
LATEST_PYTHON ?= $(call find_python,3.15)
BIN := .venv/bin
LATEST_BIN := build/python-latest/bin
UV := build/uv/bin/uv
CREATE_ENVIRONMENT := $(UV) venv --quiet --seed --allow-existing
# uv links the files that the environments share, such as CUDA's libraries.
INSTALL := $(UV) pip install --quiet
TORCH := torch==2.16.0
PINS := $(TORCH) bpy==5.3.1
BLENDER_ROOT ?= $(HOME)/.cache/renderflow/blender
BLENDERS ?= 4.5 5.0 5.2
ADDON_TESTS := tests/blender_addon tests/capture tests/cli/test_resume.py
LIBRARY_TESTS := tests/core tests/exporters tests/models $(wildcard tests/cli/test_photo_*.py tests/cli/test_relight*.py)
TESTS_WITHOUT_BPY := $(LIBRARY_TESTS) tests/training/common tests/test_*.py
# A module stays on one worker, so that its fixtures run once.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Without cached bytecode, every subprocess of a test would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-bpy test-latest test-vulkan test-versions test-gui

demo: .venv/blender.stamp
	@$(BIN)/python scripts/check_libraries.py
	$(BIN)/renderflow demo -o demo

check: .venv/dev.stamp
	@$(BIN)/python scripts/check_libraries.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --quiet --noconftest tests/test_package.py

test:
	$(MAKE) --jobs 2 --output-sync check test-latest
	$(MAKE) test-bpy IGNORED_TESTS="$(LIBRARY_TESTS)"

test-bpy: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PARALLEL) $(IGNORED_TESTS:%=--ignore=%)

test-latest: build/python-latest/stamp
	OMP_NUM_THREADS=1 $(LATEST_BIN)/pytest $(PARALLEL) $(TESTS_WITHOUT_BPY)

# The viewport's shaders on Vulkan, which bpy 5.3 uses whenever it finds a driver (Debian: mesa-vulkan-drivers).
test-vulkan: .venv/dev.stamp
	OMP_NUM_THREADS=1 RENDERFLOW_EXPECTED_GPU_BACKEND=VULKAN $(BIN)/pytest tests/blender_addon/viewport/test_display.py \
		tests/capture/viewport/test_base_shading.py \
		"tests/blender_addon/viewport/test_controller.py::test_every_edit_shows_at_next_redraw_at_any_size_and_rate[0]"

test-versions: $(BLENDERS:%=build/blender-%/stamp)
	for version in $(BLENDERS); do build/blender-$$version/bin/pytest $(ADDON_TESTS) || exit; done

test-gui: .venv/dev.stamp $(BLENDER_ROOT)/usr/bin/blender
	RENDERFLOW_BLENDER_ROOT=$(BLENDER_ROOT) $(BIN)/pytest -m gui

# In the project's directory, pyenv has no python3 unless the version in .python-version is installed.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/build/uv"
	build/uv/bin/pip install --quiet uv

.venv/blender.stamp: pyproject.toml Makefile | $(UV)
	$(CREATE_ENVIRONMENT) --python $(PYTHON) .venv
	$(INSTALL) --python .venv $(PINS) --editable ".[blender]"
	touch $@

.venv/dev.stamp: .venv/blender.stamp
	$(INSTALL) --python .venv $(PINS) --editable ".[blender,farm,photo,studio,train,wan,dev]"
	touch $@

build/python-latest/stamp: pyproject.toml Makefile | $(UV)
	$(CREATE_ENVIRONMENT) --python $(LATEST_PYTHON) $(@D)
	$(INSTALL) --python $(@D) $(TORCH) --editable ".[photo,wan,test]"
	touch $@

build/blender-%/stamp: pyproject.toml | $(UV)
	$(CREATE_ENVIRONMENT) --python $(if $(filter 4.5 5.0,$*),$(OLDER_PYTHON),$(PYTHON)) $(@D)
	$(INSTALL) --python $(@D) $(TORCH) "bpy==$*.*" hypothesis pytest scipy --editable ".[blender,photo]"
	touch $@

# A Debian tree with a recent Blender. It needs root.
$(BLENDER_ROOT)/usr/bin/blender: | .venv/dev.stamp
	command -v debootstrap || (apt-get update && apt-get install -y debootstrap)
	mkdir -p $(BLENDER_ROOT)
	test -e $(BLENDER_ROOT)/usr/bin/apt-get || debootstrap --variant=minbase sid $(BLENDER_ROOT)
	chroot $(BLENDER_ROOT) apt-get install -y --no-install-recommends blender xvfb xauth xdotool libgl1 libgl1-mesa-dri \
		libglx-mesa0 libegl1 libegl-mesa0 libopenblas0-pthread \
		$(addprefix python3-,numpy requests cattr pip torch einops safetensors)
	version=$$(chroot $(BLENDER_ROOT) py3versions -dv) && $(BIN)/pip install --no-deps --only-binary :all: \
		--python-version $$version --target $(BLENDER_ROOT)/usr/local/lib/python$$version/dist-packages \
		pillow pillow-heif imagecodecs tifffile trimesh OpenEXR
