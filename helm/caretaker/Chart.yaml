apiVersion: v2
name: caretaker
description: Takes things out of a Kubernetes cluster safely, with drains, cleanups and a live view of apps.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
