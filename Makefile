BIN := .venv/bin
JETSON := $(wildcard /etc/nv_tegra_release)
# ONNX Runtime has no build for a later Python than this. A Jetson's TensorRT is for its system's own.
PINNED := python$(file <.python-version)
PYTHON ?= $(if $(JETSON),python3,$(shell $(PINNED) -c '' 2>/dev/null && echo $(PINNED) || echo python3))

.PHONY: demo test test-live test-runtime test-jetpack6 test-training test-trainers test-adapting test-home-assistant test-gpu bench bench-stages bench-live bench-commands bench-training bench-page soak lint servers gstreamer gpu

demo: .venv-demo/installed  ## Install the runtime alone and run the demo.
	.venv-demo/bin/coatprint demo

test:  ## Install everything and run all checks that need no GPU.
	$(MAKE) --jobs=3 --output-sync=target test-jetpack6 test-live test-runtime test-training lint

# These wait for cameras in real time, so they run beside the others and ahead of them.
LIVE := tests/test_faults.py tests/test_rtsp.py tests/test_browser.py tests/test_integration.py
ADAPTING := tests/training/test_adapt.py tests/training/test_detectors.py
# What could differ on JetPack 6's Python and numpy. `make soak` repeats the rest there too.
PORTABLE := api calibration clips decoders devices edits geometry handoff herd mqtt nvidia_api run settings stills tracking
PYTEST := -m pytest -p no:cacheprovider
but = $(addprefix --ignore=,$1)

test-live: .venv/installed servers
	$(BIN)/python $(PYTEST) $(LIVE)

test-runtime: .venv/installed servers
	nice $(BIN)/python $(PYTEST) $(call but,tests/training $(LIVE))

test-jetpack6: .venv-jetpack6/installed servers
	.venv-jetpack6/bin/python $(PYTEST) $(PORTABLE:%=tests/test_%.py)

test-training: test-trainers test-adapting  # In halves, so that both cores stay busy to the end.

test-trainers: .venv/installed
	nice $(BIN)/python $(PYTEST) tests/training $(call but,$(ADAPTING))

test-adapting: .venv/installed
	nice $(BIN)/python $(PYTEST) $(ADAPTING)

soak: .venv/installed .venv-jetpack6/installed servers  ## The fault tests at full length, and a box's long run. About two hours.
	$(BIN)/pytest --soak --capture=no tests/test_faults.py
	.venv-jetpack6/bin/python $(PYTEST) $(call but,tests/training tests/test_install.py tests/test_browser.py)
	$(BIN)/python tests/benchmarks/backlog.py
	$(BIN)/python tests/benchmarks/year.py
	$(BIN)/python tests/benchmarks/soak.py

test-home-assistant: .venv/installed  ## Hold the discovery messages against Home Assistant's own code.
	sh tests/home_assistant/check.sh

bench: .venv/installed servers  ## Time every feature on simulated inputs. A missed target does not stop the rest.
	$(MAKE) --jobs=1 --keep-going bench-stages bench-live bench-commands bench-training bench-page

bench-stages: .venv/installed
	$(BIN)/coatprint bench --height 1080
	$(BIN)/coatprint bench --height 360

bench-live: .venv/installed servers
	$(BIN)/python tests/benchmarks/many_cameras.py

bench-commands: .venv/installed
	$(BIN)/python tests/benchmarks/features.py

bench-training: .venv/installed
	$(BIN)/python tests/benchmarks/features.py --training

bench-page: .venv/installed  ## Time the API on 5,000 cows and a million sightings.
	$(BIN)/python tests/benchmarks/large_page.py

test-gpu: gpu .venv-gpu/installed .peer/resnet18.onnx  ## Test and time every back end of this NVIDIA machine.
	.venv-gpu/bin/python -m pytest tests/gpu
	.venv-gpu/bin/python tests/gpu/against_peer.py .peer

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# One after the other, because both may need apt.
servers: gstreamer
	sh tests/install-servers.sh .servers

gstreamer:
	sh tests/install-gstreamer.sh

gpu:
	@test -n "$(JETSON)" || nvidia-smi --list-gpus 2>/dev/null || { echo "No NVIDIA GPU was found." >&2; exit 1; }

.peer/resnet18.onnx: | gpu
	PYTHON=$(PYTHON) sh tests/gpu/make-peer.sh .peer

VENV = $(PYTHON) -m venv
.venv-demo/installed: PACKAGES = '.[cpu]'
.venv/installed: PACKAGES = '.[cpu,gstreamer,train,dev]'
.venv-jetpack6/installed: PACKAGES = '.[cpu,gstreamer,test]' 'numpy==1.26.*'
.venv-jetpack6/installed: VENV = sh tests/venv-3.10.sh
.venv-gpu/installed: PACKAGES = '.[$(if $(JETSON),cpu,gpu),tensorrt,test]' 'numpy<2; python_version == "3.10"'
.venv-gpu/installed: VENV += $(if $(JETSON),--system-site-packages)
.venv/installed .venv-jetpack6/installed: | gstreamer
.venv-gpu/installed: | gpu
%/installed: pyproject.toml
	$(VENV) $*
	$*/bin/python -m pip install --quiet --editable $(PACKAGES)
	$*/bin/python -m compileall -q edge export training  # pip leaves that out of an editable install.
	touch $@
