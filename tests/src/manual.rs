//! The commands in the manual, so that tests run them as they are written.

use std::collections::BTreeMap;
use std::fs;

use crate::product;

/// The `sh` blocks of `docs/PAGE`. The second one under "The way back" is `the-way-back-2`.
pub fn blocks(page: &str) -> BTreeMap<String, String> {
    let text = fs::read_to_string(product::checkout().join("docs").join(page)).unwrap();
    let mut blocks = BTreeMap::new();
    for section in text.trim_start_matches("# ").split("\n## ") {
        let heading = section.lines().next().unwrap_or_default().to_lowercase().replace(' ', "-");
        for (number, rest) in (1..).zip(section.split("```sh\n").skip(1)) {
            let commands = rest.split("```").next().unwrap_or_default();
            blocks.insert(format!("{heading}-{number}"), commands.to_owned());
        }
    }
    blocks
}
