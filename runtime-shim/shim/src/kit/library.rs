//! A vendor's library below the hooks, and what a replay hands it.

use std::{
    ffi::{CStr, CString},
    path::Path,
};

use jitcache_drivers::ffi::{Address, Symbols};
use jitcache_flow::{
    Bypass, Compiler, Reason,
    recipe::{Recipe, Step},
};

use super::paths::{bytes_of, path_of};
use crate::preload::{Hook, Library};

impl Symbols for Library {
    fn address(&self, name: &CStr) -> Option<Address> {
        self.symbol(name)
    }
}

/// Refuses a release with a function that `concerns` a hit and is not among `hooks`. After a hit it
/// would see an object on which nothing has run.
pub fn refuse_unknown(
    library: &Library,
    hooks: &[&Hook],
    concerns: impl Fn(&str) -> bool,
) -> Result<(), Bypass> {
    let is_hooked = |name: &str| hooks.iter().any(|hook| hook.name().to_bytes() == name.as_bytes());
    let mut names = library.names().filter_map(|name| str::from_utf8(name).ok());
    names.find(|name| concerns(name) && !is_hooked(name)).map_or(Ok(()), |name| {
        Err(Reason::UnknownRelease.because(format_args!("the library has {name}")))
    })
}

/// A recipe for the library that `compiler` stands for, with its variables.
pub fn recipe_for(compiler: &Compiler, backend: &str, step: Step) -> Recipe {
    let mut recipe = Recipe::new(backend, step);
    recipe.library = bytes_of(compiler.library()).into();
    recipe.environment = compiler.environment().for_recipe();
    recipe
}

/// The library that a recipe was recorded with, or else today's of that name, or else `usual`.
pub fn library_of(recipe: &Recipe, usual: &[&str]) -> Result<Library, String> {
    let path = path_of(&recipe.library);
    let names = [path, Path::new(path.file_name().unwrap_or_default())];
    let wanted = usual.first().map_or(path, Path::new);
    Library::load(names.into_iter().chain(usual.iter().map(Path::new)))
        .ok_or_else(|| format!("{} cannot be loaded", wanted.display()))
}

/// Strings from a recipe.
pub fn c_strings(all: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<CString>, String> {
    let all = all.into_iter().map(|bytes| CString::new(bytes.as_ref()));
    all.collect::<Result<_, _>>().map_err(|error| format!("the recording is damaged: {error}"))
}
