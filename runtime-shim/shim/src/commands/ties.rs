//! Which folders' names can have reached a command's instructions or data.
//!
//! The preprocessed text shows `__FILE__` however it is then used. Where there is none, the macros
//! that each folder's texts can reach stand in. The result itself shows what the compiler has added.

use std::{borrow::Cow, collections::BTreeSet, os::unix::ffi::OsStrExt, path::Path};

use jitcache_flow::{
    dependencies::{Placement, folders::occurrences},
    observe::tree::{Preprocessed, Work},
};
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol};

use super::{
    judge::device_code,
    key::asks_for_debug_information,
    line::{Line, OUTPUTS, SOURCE_FILE, TOOLKIT},
    module_id,
};
use crate::{kit::bytes_of, rtc::folders::is_in_code};

/// A folder's name, or `None` for all of them, and what ties the result to it.
pub type Tie<'a> = (Option<&'a str>, &'static str);

const FILE_MACRO: &str = "__FILE__ or assert";
const IN_RESULT: &str = "a path in the result";

pub fn of<'a>(line: &'a Line, work: &Work, placement: &'a Placement, code: &[u8]) -> Vec<Tie<'a>> {
    let mut ties = Vec::new();
    let mut add =
        |names: Vec<&'a str>, cause| ties.extend(names.into_iter().map(|it| (Some(it), cause)));
    let has = |part: &str| work.arguments.iter().any(|it| contains(it, part));
    if line.command.is_step() {
        // Its key holds its input whole, with whatever that names.
        add(Vec::from_iter(placement.folders_in(code)), IN_RESULT);
        return ties;
    }
    let mentioned = line
        .folders
        .movable()
        .filter(|it| occurrences(&line.verbatim, bytes_of(&it.path)).next().is_some());
    add(mentioned.map(|it| &it.name[..]).collect(), "an option that names it");
    match &work.preprocessed {
        Some(text) => add(
            text.strings.iter().flat_map(|it| placement.folders_in(bytes_of(it))).collect(),
            FILE_MACRO,
        ),
        None => add(Vec::from_iter(placement.folders_that_may_ask_name()), FILE_MACRO),
    }
    ties.extend(work.preprocessed.iter().flat_map(|text| of_locators(text, placement)));
    ties.extend(of_result(line, work, placement, code));
    for (is_so, cause) in [
        (work.arguments.iter().any(|it| asks_for_debug_information(it)), "debug information"),
        (has("-ffile-prefix-map") || has("-fmacro-prefix-map"), "a map of prefixes"),
        // Their files are named after the output.
        (contains(code, ".gcda\0") || work.observations.paths().any(is_profile), "a profile"),
    ] {
        ties.extend(is_so.then_some((None, cause)));
    }
    ties
}

fn contains(text: &[u8], part: impl AsRef<[u8]>) -> bool {
    memmem::find(text, part.as_ref()).is_some()
}

fn is_profile(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "gcda" || it == "afdo")
}

/// A function with such a default argument gets the name of any file that calls it. The toolkit's
/// and the C++ library's are called by themselves, or by a file that names `source_location` too.
fn of_locators<'a>(text: &Preprocessed, placement: &'a Placement) -> Vec<Tie<'a>> {
    let (mut tied, mut callers) = (BTreeSet::new(), &BTreeSet::new());
    for file in &text.locators {
        if placement.folders_in(bytes_of(file)).contains(TOOLKIT) {
            tied.insert(TOOLKIT);
        } else if !file.iter().any(|step| step == "c++") {
            callers = &text.files;
        }
    }
    tied.extend(callers.iter().flat_map(|it| placement.folders_in(bytes_of(it))));
    tied.into_iter().map(|name| (Some(name), "source_location")).collect()
}

fn of_result<'a>(
    line: &'a Line,
    work: &Work,
    placement: &'a Placement,
    code: &[u8],
) -> Vec<Tie<'a>> {
    let mut ties = Vec::new();
    let given = |option: &str| work.arguments.contains(option.as_bytes());
    let device = Some(device_code(code)).filter(|it| !it.is_empty() || line.makes_host_code());
    let is_whole = device.is_none();
    let device = device.unwrap_or_else(|| vec![Cow::from(code)]);
    let mut is_linked = given("--device-c");
    if line.makes_host_code() {
        let Some(file) = object::File::parse(code)
            .ok()
            .filter(|_| !contains(code, ".gnu.lto_") && !contains(code, "CCOB"))
        else {
            return vec![(None, "a result that cannot be searched")];
        };
        let is_nvccs = |name: &str| name == ".nv_fatbin" || name == "__nv_relfatbin";
        for section in file.sections().filter(|it| !it.name().is_ok_and(is_nvccs)) {
            let data = section.data().unwrap_or_default();
            ties.extend(placement.folders_in(data).into_iter().map(|it| (Some(it), IN_RESULT)));
        }
        let name = line.outputs[0].file_name().unwrap_or_default().as_bytes();
        let as_option = [b"-o ", bytes_of(&line.outputs[0])].concat();
        let names_output =
            contains(code, [b"\0", name, b"\0"].concat()) || contains(code, as_option);
        ties.extend(names_output.then_some((Some(OUTPUTS), IN_RESULT)));
        let mut external =
            file.symbols().filter(ObjectSymbol::is_global).filter_map(|it| it.name_bytes().ok());
        is_linked |= external.any(module_id::is_distinctive);
        // Clang hashes the whole command, or the source's path, into these.
        let has_id =
            ["__hip_cuid_", "__hip_fatbin_", ".static.", ".intern.", ".__uniq."].iter().any(|it| {
                file.symbols().any(|symbol| {
                    symbol
                        .name()
                        .is_ok_and(|name| name.contains(it) && name != "__hip_fatbin_wrapper")
                })
            });
        ties.extend(
            (has_id || given("-fgpu-rdc")).then_some((None, "Clang's compilation unit id")),
        );
    }
    // The device's code has gone through the preprocessed text. PTX may spell a string in numbers.
    let is_told = work.preprocessed.as_ref().is_some_and(|text| !text.strings.is_empty());
    if !is_told && !given("-generate-line-info") {
        let is_named = |path: &Path| {
            let start = [bytes_of(path), b"/"].concat();
            path.is_absolute() && device.iter().any(|code| is_in_code(&start, code))
        };
        let named = line.folders.all().iter().filter(|it| is_named(&it.path));
        ties.extend(named.map(|it| (Some(&it.name[..]), IN_RESULT)));
    }

    let (source, all) = (&line.sources[0], || device.iter().map(|it| &**it).chain([code]));
    let start = module_id::start_for(source);
    let is_foreign = all().any(|code| module_id::is_in(code) && !contains(code, &start));
    // A hit on PTX or a cubin gets its caller's own id. In a fat binary it is compressed.
    let is_users = !is_whole && all().any(module_id::has_unnamed_namespace);
    if is_linked && all().any(|code| module_id::is_random(code, &start, source)) {
        ties.push((None, "nvcc's random module id"));
    } else if is_linked || is_foreign || is_users {
        ties.push((Some(SOURCE_FILE), "nvcc's module id, in names that a link can meet"));
    }
    ties
}
