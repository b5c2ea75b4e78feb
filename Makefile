PYTHON ?= python3
BIN := .venv/bin
JETSON := $(wildcard /etc/nv_tegra_release)

.PHONY: demo test test-runtime test-jetpack6 test-training test-trainers test-adapting test-gpu lint servers gstreamer gpu

demo: .venv-demo/installed  ## Install the runtime alone and run the demo.
	.venv-demo/bin/coatprint demo

test:  ## Install everything and run all checks that need no GPU.
	$(MAKE) --jobs=2 --output-sync=target test-runtime test-jetpack6 test-training

test-runtime: lint servers
	$(BIN)/pytest --ignore=tests/training

test-training: test-trainers test-adapting  # In halves, so that both cores stay busy to the end.

ADAPTING := tests/training/test_adapt.py tests/training/test_detectors.py

test-trainers: lint
	$(BIN)/pytest -p no:cacheprovider tests/training $(addprefix --ignore=,$(ADAPTING))

test-adapting: lint
	$(BIN)/pytest -p no:cacheprovider $(ADAPTING)

# The runtime's tests again, on JetPack 6's Python and numpy.
test-jetpack6: .venv-jetpack6/installed servers
	.venv-jetpack6/bin/python -m pytest -p no:cacheprovider --ignore=tests/training --ignore=tests/test_install.py

test-gpu: gpu .venv-gpu/installed .peer/resnet18.onnx  ## Test and time every back end of this NVIDIA machine.
	.venv-gpu/bin/python -m pytest tests/gpu
	.venv-gpu/bin/python tests/gpu/against_peer.py .peer

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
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
	touch $@
