//! The commands in the manual, so that tests run them as they are written.

use std::collections::BTreeMap;
use std::fs;

use crate::product;

pub fn read(page: &str) -> String {
    fs::read_to_string(product::checkout().join("docs").join(page)).unwrap()
}

/// The `sh` and `console` blocks of `docs/PAGE`, in order. The second one under "The way back" is
/// `the-way-back-2`.
pub fn blocks_in_order(page: &str) -> Vec<(String, String)> {
    let text = read(page).replace("```console\n", "```sh\n");
    let mut blocks = Vec::new();
    for section in text.trim_start_matches("# ").split("\n## ") {
        let heading = section.lines().next().unwrap_or_default().to_lowercase().replace(' ', "-");
        for (number, rest) in (1..).zip(section.split("```sh\n").skip(1)) {
            let commands = rest.split("```").next().unwrap_or_default();
            blocks.push((format!("{heading}-{number}"), commands.to_owned()));
        }
    }
    blocks
}

pub fn blocks(page: &str) -> BTreeMap<String, String> {
    BTreeMap::from_iter(blocks_in_order(page))
}
