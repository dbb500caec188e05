apiVersion: v2
name: convlane
description: A gRPC inference server for camera frames
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0" # For gRPC probes.
