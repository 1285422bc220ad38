TEST_PARTS += hip rusticl warp
