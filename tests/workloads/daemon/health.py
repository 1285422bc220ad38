"""Checks the daemon's health, often enough for HPACK to send the authority again."""

import os

import grpc

SERVING = b"\x08\x01"
CALLS = 300

channel = grpc.insecure_channel(os.environ["JITCACHE_ENDPOINT"])
check = channel.unary_unary("/grpc.health.v1.Health/Check")
replies = [check(b"", timeout=300 + 20 * call) for call in range(CALLS)]
print(f"{replies.count(SERVING)} of {CALLS} serving")
