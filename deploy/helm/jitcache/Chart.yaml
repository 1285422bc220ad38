apiVersion: v2
name: jitcache
description: A cache of compiled GPU programs on each node, for unmodified pods
# Helm cannot read these from Cargo.toml, so a test compares them.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.34.0-0"
