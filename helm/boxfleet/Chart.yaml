apiVersion: v2
name: boxfleet
description: Runs AI agents' commands in sandbox pods, from a Kafka queue
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [agents, sandbox, kafka]
