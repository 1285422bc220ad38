TEST_PARTS += hip
