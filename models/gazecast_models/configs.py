"""The family of models. Each is one of two architectures at some size."""

CONFIGS = dict.fromkeys(["sam-lite", "aclnet-lite", "sam-dino", "sam-resnet50", "aclnet-vgg16"])
