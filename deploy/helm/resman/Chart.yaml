apiVersion: v2
name: resman
description: Queues with CPU, memory and GPU limits for container jobs
type: application
version: 0.1.0
appVersion: "0.1.0"
