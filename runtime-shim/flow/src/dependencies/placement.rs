//! Under which of a command's folders a reader must look for each path that it used.
//!
//! One folder may lie in another, or in a place where the compiler looks unasked. A path is listed
//! once for each route that can have led to it, and a reader must find one and the same file by all.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    folders::{Folders, Role, SYSTEM, is_plain, mark, occurrences, real_name, replace_paths},
    includes::IncludeSteps,
    look::Header,
    macros,
    roots::rest_of,
    scan,
};
use crate::environ::{bytes_of, path_of};

/// A root's name, empty for none, and the rest of a path.
pub(super) type Place = (String, Vec<u8>);

/// A way in which paths under `start` come about.
struct Route {
    start: Vec<u8>,
    /// Where a reader has `start`.
    place: Place,
    /// Whether any steps may follow, and not only those that an `#include` can spell.
    is_open: bool,
}

/// What a command has said and done that bears on where its paths come from.
pub struct Context<'a> {
    pub folders: &'a Folders,
    /// The sources, which the key holds.
    pub sources: &'a [(PathBuf, Bytes)],
    /// The options and settings that a reader has to the letter, with a NUL after each.
    pub verbatim: &'a [u8],
    /// The real paths of the programs that it ran.
    pub programs: &'a [PathBuf],
}

pub struct Placement {
    folders: Folders,
    routes: Vec<Route>,
    steps: IncludeSteps,
    verbatim: Vec<u8>,
    /// The sources and the headers.
    texts: Vec<(PathBuf, Arc<Header>)>,
}

impl Placement {
    /// `resolved` are the folders whose links the command followed.
    pub(super) fn new<'a>(
        context: &Context<'_>,
        mut texts: Vec<(PathBuf, Arc<Header>)>,
        resolved: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let Context { folders, sources, verbatim, programs } = *context;
        texts.retain(|it| it.1.is_text());
        texts.extend(sources.iter().map(|(path, text)| (path.clone(), Header::new(text.clone()))));
        let steps = IncludeSteps::of(
            &Vec::from_iter(texts.iter().map(|it| it.1.includes())),
            verbatim,
            || texts.iter().map(|it| it.1.macros()).collect(),
        );
        let routes = first_routes(folders, programs);
        let (folders, verbatim) = (folders.clone(), verbatim.to_vec());
        let mut placement = Self { folders, routes, steps, verbatim, texts };
        let more = Vec::from_iter(resolved.flat_map(|folder| placement.routes_through(folder)));
        placement.routes.extend(more);
        placement
    }

    /// The routes that start where `folder` really is.
    fn routes_through(&self, folder: &Path) -> Vec<Route> {
        let real = folder.canonicalize().ok().filter(|it| bytes_of(it) != bytes_of(folder));
        let Some(real) = real else { return Vec::new() };
        let route = |(root, rest): Place| {
            let root = Folders::start_of(&root, &rest);
            let is_alike = self.folders.get(root) == self.folders.get(&real_name(root));
            let place = match self.folders.within_real(root, &real) {
                Some(rest) if is_alike && folder.is_absolute() => (root.to_owned(), rest.to_vec()),
                Some(rest) => (real_name(root), rest.to_vec()),
                None => (String::new(), bytes_of(&real).to_vec()),
            };
            Route { start: bytes_of(&real).to_vec(), place, is_open: false }
        };
        self.places(bytes_of(folder)).into_iter().map(route).collect()
    }

    pub(super) fn places(&self, path: &[u8]) -> Vec<Place> {
        let as_spelled = (String::new(), path.to_vec());
        let on_way =
            self.routes.iter().filter_map(|it| Some((it, rest_of(path_of(&it.start), path)?)));
        let on_way = Vec::from_iter(on_way);
        let Some(shortest) = on_way.iter().map(|it| it.1.len()).min() else {
            return vec![as_spelled];
        };
        // The last step is a file's name, unless the path is that of a folder that was given.
        let can_spell = |rest: &[u8]| {
            let last = memchr::memrchr(b'/', rest).filter(|_| shortest > 0);
            self.steps.can_spell(&rest[..last.unwrap_or(rest.len())])
        };
        let (mut places, mut is_explained) = (BTreeSet::new(), false);
        for (route, rest) in on_way {
            let leads = route.is_open || can_spell(rest);
            is_explained |= leads;
            if leads || rest.len() == shortest {
                places.insert((route.place.0.clone(), [&route.place.1, rest].concat()));
            }
        }
        if !is_explained || can_spell(path) || self.is_led_to_verbatim(path) {
            places.insert(as_spelled);
        }
        places.into_iter().collect()
    }

    /// Whether an option or a setting names `path`, or a folder above it.
    fn is_led_to_verbatim(&self, path: &[u8]) -> bool {
        let ends = memchr::memchr_iter(b'/', path).skip(1).chain([path.len()]);
        ends.map(|end| &path[..end]).any(|above| {
            occurrences(&self.verbatim, above).any(|at| {
                let mut rest =
                    self.verbatim[at + above.len()..].iter().skip_while(|it| **it == b'/');
                !rest.next().is_some_and(is_plain)
            })
        })
    }

    /// A message or a list of headers as it is stored. `spell` is how that writes a path.
    pub fn hide(&self, text: &[u8], spell: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        let marked = |Route { start, place: (root, rest), .. }: &Route| {
            let root = if root.is_empty() { Vec::new() } else { mark(root) };
            (spell(start), [root, spell(rest)].concat())
        };
        replace_paths(text, self.routes.iter().map(marked).collect())
    }

    /// The folders from which a path in `text` can have come.
    pub fn folders_in(&self, text: &[u8]) -> BTreeSet<&str> {
        let all = self.folders.all().iter().filter(|it| it.path.is_absolute());
        let all = Vec::from_iter(all.map(|it| (it, bytes_of(&it.path))));
        let mut named = BTreeSet::new();
        for &(folder, path) in &all {
            // In a binary, anything may stand before a string.
            let mut found = memchr::memmem::find_iter(text, path).map(|at| &text[at..]);
            let is_its = |from: &[u8]| {
                let mut longer = all.iter().map(|it| it.1).filter(|it| it.len() > path.len());
                let inner =
                    longer.find(|it| from.starts_with(it) && from.get(it.len()) == Some(&b'/'));
                (path == b"/" || !from.get(path.len()).is_some_and(is_plain))
                    && inner.is_none_or(|inner| {
                        folder.role == Role::Installation
                            || self.steps.can_spell(&inner[path.len()..])
                    })
            };
            named.extend(found.any(is_its).then(|| folder.name.trim_start_matches("real ")));
        }
        named
    }

    /// The folders with a text that may ask for its own name, as `__FILE__` does. This goes by the
    /// macros that each can reach, for a command whose preprocessed text is never written.
    pub fn folders_that_may_ask_name(&self) -> BTreeSet<&str> {
        let macros = Vec::from_iter(self.texts.iter().map(|it| it.1.macros()));
        let asks = |name: &&str| {
            let is_inside = |path: &Path| {
                let places = self.places(bytes_of(path));
                places.iter().any(|place| place.0.trim_start_matches("real ") == *name)
            };
            let inside = self.texts.iter().filter(|it| is_inside(&it.0)).map(|it| &it.1.text[..]);
            // An option may define a macro.
            macros::may_ask_name(inside.chain([&self.verbatim[..]]), &macros)
        };
        self.folders.movable().map(|folder| &folder.name[..]).filter(asks).collect()
    }

    pub(super) fn compares_times(&self) -> bool {
        self.texts.iter().any(|it| scan::compares_times(&it.1.text))
    }
}

/// The given folders, and the places that the system and the host's compiler have to themselves.
fn first_routes(folders: &Folders, programs: &[PathBuf]) -> Vec<Route> {
    let mut routes = Vec::new();
    let mut add = |start: &Path, root: &str, is_open| {
        let start = bytes_of(start).to_vec();
        let place = (root.to_owned(), if root.is_empty() { start.clone() } else { Vec::new() });
        routes.push(Route { start, place, is_open });
    };
    let mut installations = Vec::new();
    for folder in folders.movable() {
        let (is_installation, real) = (folder.role == Role::Installation, real_name(&folder.name));
        add(&folder.path, &folder.name, is_installation);
        if let Some(path) = folders.get(&real).filter(|_| is_installation) {
            installations.push(path);
            if bytes_of(path) != bytes_of(&folder.path) {
                add(path, &real, true);
            }
        }
    }
    let bins = programs.iter().filter_map(|it| it.parent()).filter(|it| it.ends_with("bin"));
    let others = bins.filter(|bin| !installations.iter().any(|it| bin.starts_with(it)));
    let prefixes = others.filter_map(Path::parent).filter(|it| !Path::new("/usr").starts_with(it));
    for fixed in BTreeSet::from_iter(prefixes.chain(SYSTEM.map(Path::new))) {
        add(fixed, "", true);
    }
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_listed_once_for_each_route_that_can_lead_to_it() {
        let mut folders = Folders::default();
        folders.add("T", "/p/cuda".as_ref(), Role::Installation);
        folders.add("S", "/p".as_ref(), Role::Searched);
        folders.add("B", "/p/build".as_ref(), Role::Searched);
        for (source, verbatim, path, expected) in [
            ("", "", "/p/v.h", "S/v.h"),
            ("", "", "/p/build", "B"),
            ("", "", "/p/build/v.h", "B/v.h"),
            ("", "", "/p/cuda/bin/../include/v.h", "T/bin/../include/v.h"),
            ("", "", "/usr/include/v.h", "/usr/include/v.h"),
            ("", "", "/elsewhere/v.h", "/elsewhere/v.h"),
            ("", "", "inc/v.h", "inc/v.h"),
            ("#include \"sub/v.h\"", "", "/p/build/sub/v.h", "B/sub/v.h"),
            ("#include \"build/v.h\"", "", "/p/build/v.h", "B/v.h S/build/v.h"),
            ("#include \"/p/v.h\"", "", "/p/v.h", "/p/v.h S/v.h"),
            ("", "", "/p/unheard/v.h", "/p/unheard/v.h S/unheard/v.h"),
            ("", "", "/p/gcc/include/v.h", "/p/gcc/include/v.h"),
            ("", "-Xcompiler\0-I/p/\0", "/p/v.h", "/p/v.h S/v.h"),
        ] {
            let context = Context {
                folders: &folders,
                sources: &[("/p/k.cu".into(), source.into())],
                verbatim: verbatim.as_bytes(),
                programs: &["/p/gcc/bin/gcc".into(), "/p/cuda/bin/nvcc".into()],
            };
            let places = Placement::new(&context, vec![], [].into_iter()).places(path.as_bytes());
            let places = places.iter().map(|it| format!("{}{}", it.0, path_of(&it.1).display()));
            assert_eq!(Vec::from_iter(places).join(" "), expected, "{source} {verbatim} {path}");
        }
    }
}
