// Builds in an add-on, beside the thread pool and a child.
const { spawnSync } = require("child_process");
const fs = require("fs/promises");

const reading = fs.readFile("v.h", "utf8");
process.dlopen({ exports: {} }, process.argv[2]);
reading.then((text) => {
  console.error(text.trim());
  process.exitCode = spawnSync("sh", ["-c", "exit 3"]).status;
});
