TEST_PARTS += commands

LONG_PARTS += commands commands-differential
commands.tests := binary(commands) & not test(/two_thousand|sglang/)
commands.setup := hipcc
commands-differential.tests := binary(commands) & test(two_thousand)
