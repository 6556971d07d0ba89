apiVersion: v2
name: muster
description: Splits a big job into subtasks, and runs them on a fleet of workers over NATS JetStream
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
