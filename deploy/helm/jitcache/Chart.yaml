apiVersion: v2
name: jitcache
description: A cache of compiled GPU programs on each node, for unmodified pods
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
