#!/bin/sh
# Writes the two untrained networks that the benchmark's peer runs into the folder given.
# Ultralytics is AGPL, so it is run as a program, in an environment that is thrown away.
set -eu
mkdir -p "$1"
cd "$1"
"${PYTHON:-python3}" -m venv exporter
exporter/bin/pip install --quiet 'ultralytics==8.4.190' onnx
YOLO_OFFLINE=true exporter/bin/yolo export model=yolo26n-obb.yaml format=onnx imgsz=384,640 simplify=False
exporter/bin/python -c '
import torch, torchvision
model = torchvision.models.resnet18(num_classes=32).eval()
torch.onnx.export(model, (torch.rand(1, 3, 128, 128),), "resnet18.onnx", dynamo=False)'
rm -rf exporter
