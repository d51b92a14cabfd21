apiVersion: v2
name: shunter
description: A scheduler for shared machine-learning clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
