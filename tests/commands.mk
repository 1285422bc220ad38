TEST_PARTS += commands

LONG_PARTS += commands
commands.tests := binary(commands)
commands.setup := hipcc
