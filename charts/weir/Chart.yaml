apiVersion: v2
name: weir
description: Rate limiting for Envoy that shows its evidence first
type: application
# `make dist VERSION=...` replaces both versions.
version: 0.0.0-dev
appVersion: 0.0.0-dev
kubeVersion: ">=1.27.0-0"
keywords: [envoy, istio, rate-limiting, webhooks]
annotations:
  licenses: Apache-2.0
