//! From a build's observations to the list in its entry.

use std::{
    collections::BTreeMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitcache_client::Artifact;
use jitcache_drivers::compilers::{Clock, RelativePaths, Table, UNKNOWN};
use jitcache_proto::{
    Digest,
    v1::{Dependency, dependency::State},
};
use memchr::memmem;

use super::{
    Checker, Observations, Root, Sources, clock,
    folders::real_name,
    look::{Found, Header, Identity, RealPaths, Times, same_files},
    macros::{self, Macros},
    origin::{Origin, Origins},
    packed,
    placement::Place,
    roots::{BASE, BASE_MARK, OWN_CACHE, WORKING, rest_of},
    scan,
    search::Searcher,
};
use crate::{
    Bypass, Compiler, Reason,
    environ::{bytes_of, path_of, working_folder},
    identity::variables::salted,
};

/// One build that has ended.
struct Ended<'a> {
    checker: &'a Checker,
    table: &'static Table,
    sources: &'a Sources<'a>,
    seen: &'a Observations,
    artifact: Option<&'a Artifact>,
    headers: Vec<(&'a [u8], &'a Header)>,
    /// The given texts and the headers.
    texts: Vec<&'a [u8]>,
    /// The options as the compiler got them.
    options: Vec<Vec<u8>>,
}

impl Checker {
    /// The list for an entry, from observations that were confirmed.
    pub(crate) fn list(
        &self,
        seen: &Observations,
        sources: &Sources<'_>,
        artifact: Option<&Artifact>,
    ) -> Result<Vec<Dependency>, Bypass> {
        let headers =
            seen.paths.iter().filter_map(|(path, it)| Some((path.as_bytes(), &**it.header()?)));
        let headers: Vec<_> = headers.collect();
        let base = sources.roots.iter().find(|root| root.name == BASE).map(|it| bytes_of(it.path));
        let spelled = |options| scan::replace(options, BASE_MARK, base.unwrap_or_default());
        let given = sources.texts.iter().chain(&sources.header_names).copied();
        let ended = Ended {
            texts: given.chain(headers.iter().map(|it| &it.1.text[..])).collect(),
            options: sources.options.iter().map(|options| spelled(options)).collect(),
            checker: self,
            table: self.compiler.as_ref().map_or(&UNKNOWN, Compiler::table),
            sources,
            seen,
            artifact,
            headers,
        };
        ended.refuse_clock()?;
        packed::fit(ended.list())
    }
}

impl Ended<'_> {
    fn refuse_clock(&self) -> Result<(), Bypass> {
        let compares_times = match &self.seen.placement {
            Some(placement) => placement.compares_times(),
            None => {
                self.texts.iter().copied().chain(self.sources.all_text()).any(scan::compares_times)
            }
        };
        if compares_times {
            return Err(
                Reason::TimeMacro.because("#pragma GCC dependency compares the times of files")
            );
        }
        if self.sources.texts.is_empty() || self.table.clock == Clock::Observed {
            return Ok(());
        }
        let given: Vec<_> = self.sources.all_text().map(clock::Mentions::of).collect();
        let found = clock::may_use(&given, self.headers.iter().map(|it| it.1.clock()));
        found.map_or(Ok(()), |name| Err(Reason::TimeMacro.because(name)))
    }

    /// The folders that the compiler looked at in order to search them, if it never did.
    fn unsearched(&self) -> impl Fn(&[u8], &Found) -> bool {
        let folder = self.seen.folder.as_ref().map(|folder| folder.join(""));
        let starts = [&b"./"[..], folder.as_deref().map_or(&[][..], bytes_of)];
        let is_search =
            |path: &[u8]| starts.iter().any(|it| path.len() > it.len() && path.starts_with(it));
        let is_idle = !self.table.search_folders.is_empty()
            && !self.seen.paths.keys().any(|it| is_search(it.as_bytes()));
        move |path, found| {
            let is_in =
                |text: &[u8], end: &[u8]| memmem::find(text, &[path, end].concat()).is_some();
            is_idle
                && matches!(found, Found::Absent | Found::Directory(_))
                && (self.table.search_folders.iter().any(|it| it.as_bytes() == path)
                    || self.options.iter().any(|options| is_in(options, b"") && !has_forced_header(options)))
                // An absolute name is looked up with no search.
                && !(path[0] == b'/' && self.texts.iter().any(|text| is_in(text, b"/")))
                && !self.options.iter().any(|options| is_in(options, b"/"))
        }
    }

    fn list(&self) -> Vec<Dependency> {
        let is_unsearched = self.unsearched();
        let found = self.seen.paths.iter().filter(|it| !is_unsearched(it.0.as_bytes(), it.1));
        let size = |found: &Found| found.size_digest().filter(|_| self.checker.lists_sizes());
        let found =
            found.map(|(path, it)| (path, it.state(), it.digest().or(size(it)), it.identity()));
        let answers = self.seen.answers.iter();
        let answers = answers.map(|((path, query), it)| (path, query.state(), Some(*it), None));
        let all: Vec<_> = found.chain(answers).collect();
        let places = self.places(&all.iter().map(|it| it.0.as_bytes()).collect::<Vec<_>>());
        let mut files = BTreeMap::<_, (_, Option<Identity>)>::new();
        let mut real_paths = RealPaths::default();
        for ((path, state, digest, identity), places) in all.into_iter().zip(places) {
            for place in places {
                let mut resolved =
                    || self.checker.resolved(&place.0, path.as_ref(), &mut real_paths);
                let is_moved = state == State::Resolved && self.checker.is_command;
                let digest = if is_moved { resolved() } else { digest };
                files.insert((place, state), (digest, identity));
            }
        }
        let is_used = |name: &str, states: &[State]| {
            files.keys().any(|((root, _), state)| {
                *root == name && (states.is_empty() || states.contains(state))
            })
        };

        // Those that a reader checks at no cost come first.
        let declared = self.sources.roots.iter().filter(|root| {
            let is_in_code = || self.artifact.is_some_and(|it| (root.may_be_in)(it, false));
            (root.source.is_some() || is_used(root.name, &[]) || is_in_code())
                && self.depends_on_path(root)
        });
        let inferred = self.checker.inferred.iter().filter(|(name, path)| {
            (*name == OWN_CACHE && is_used(name, &[State::Content]))
                || (is_used(name, &[]) && self.spells(path))
        });
        let working = self.working_folder_in_code();
        let pinned = declared.map(|root| (root.name, root.path));
        let pinned = pinned.chain(inferred.map(|(name, path)| (*name, &**path)));
        let pinned = pinned.chain(working.as_deref().map(|path| (WORKING, path)));
        let mut list: Vec<_> = pinned
            .map(|(root, path)| {
                dependency(root, b"", State::SameRoot, Digest::of(bytes_of(path)).to_bytes())
            })
            .collect();
        for (name, cause) in &self.seen.ties {
            for root in [name.clone(), real_name(name)] {
                let path = self.checker.root(&root).unwrap_or_default();
                let digest = Digest::of(bytes_of(&path)).to_bytes();
                list.push(dependency(&root, cause.as_bytes(), State::SameRoot, digest));
            }
        }
        let searcher = Searcher::default();
        list.extend(self.seen.searches.iter().map(|(variable, name)| {
            let answer = searcher.answer(variable, name, &self.checker.folders);
            dependency(variable, name.as_bytes(), State::Search, answer.to_bytes())
        }));
        list.extend(self.seen.variables.iter().map(|(name, value)| {
            let digest = salted(self.checker.key, name, value.as_deref());
            dependency("", name.as_bytes(), State::Variable, digest)
        }));
        list.extend(files.iter().map(|(((root, path), state), (digest, _))| {
            dependency(root, path, *state, digest.map(Digest::to_bytes).unwrap_or_default())
        }));
        let is_found = |state| {
            matches!(state, State::Absent | State::Directory | State::File | State::Content)
        };
        let identities =
            files.iter().filter(|it| is_found(it.0.1)).map(|(((root, path), state), it)| {
                (
                    [bytes_of(&self.checker.root(root).unwrap_or_default()), path].concat(),
                    *state,
                    it.1,
                )
            });
        let identities: Vec<_> = identities.collect();
        if identities.iter().filter(|it| it.2.is_some()).count() > 1 {
            list.push(dependency("", b"", State::SameFiles, same_files(&identities).to_bytes()));
        }
        list.extend(self.equal_headers());
        list
    }

    /// GCC takes two equal headers for one if they have `#pragma once` and the same time.
    fn equal_headers(&self) -> Vec<Dependency> {
        let mut by_content = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (path, found) in self.seen.paths.iter().filter(|_| self.checker.is_command) {
            if let Some((digest, header)) = found.digest().zip(found.header()) {
                by_content.entry(digest).or_default().insert(path, (found.identity(), header));
            }
        }
        let (mut list, mut times) = (Vec::new(), Times::default());
        for (content, equal) in by_content {
            let (identity, header) = equal.values().next().copied().expect("one was inserted");
            if equal.values().any(|it| it.0 != identity) && scan::may_count_once(&header.text) {
                for path in equal.keys().map(|path| path.as_bytes()) {
                    list.extend(self.places(&[path]).concat().iter().map(|(root, rest)| {
                        let digest = times.next(&content.0, path_of(path)).into();
                        dependency(root, rest, State::SameTime, digest)
                    }));
                }
            }
        }
        list
    }

    /// For each path, the roots and rests under which a reader must look.
    fn places<'p>(&self, paths: &[&'p [u8]]) -> Vec<Vec<Place>> {
        if let Some(placement) = &self.seen.placement {
            return paths.iter().map(|path| placement.places(path)).collect();
        }
        let has_relative = paths.iter().any(|path| path[0] != b'/' && *path != b".");
        let is_literal = has_relative && self.table.relative_paths == RelativePaths::Kept;
        let is_unknown = self.table.relative_paths == RelativePaths::Unknown;
        // A command's key or code has its working folder, wherever that counts.
        let may_be_made_absolute =
            self.seen.knows_folder && !is_literal && !self.checker.is_command;
        let folder = self.seen.folder.as_ref().filter(|_| may_be_made_absolute);
        let named =
            self.sources.roots.iter().filter(|root| root.source.is_some()).map(|it| it.path);
        let unasked = self.table.search_folders.iter().map(Path::new).filter(|it| it.is_absolute());
        let given = named.chain(unasked).chain(self.checker.inferred.iter().map(|it| &*it.1));
        let options: Vec<_> =
            self.options.iter().cloned().chain(given.map(|it| bytes_of(it).to_vec())).collect();
        let spellings =
            folder.cloned().into_iter().chain(folder.and_then(|_| working_folder().ok()));
        let mut origins: Vec<_> = spellings
            .map(|folder| bytes_of(&folder.join("")).to_vec())
            .map(|folder| Origins { folder, options: &options, texts: &self.texts, is_unknown })
            .collect();
        origins.dedup_by(|a, b| a.folder == b.folder);
        let each: Vec<_> = origins.iter().map(|origins| origins.of(paths)).collect();

        let places = |(index, &path): (usize, &&'p [u8])| {
            let all = || origins.iter().zip(&each).map(|(origins, each)| (origins, each[index]));
            let relative = all().filter(|it| it.1 != Origin::Absolute);
            let relative = relative.filter_map(|(origins, _)| Some(("", origins.relative(path)?)));
            let is_absolute = !all().any(|it| it.1 == Origin::Relative);
            let all = relative.chain(is_absolute.then(|| self.rooted(path)));
            all.map(|(root, rest)| (root.to_owned(), rest.to_vec())).collect()
        };
        paths.iter().enumerate().map(places).collect()
    }

    /// The innermost root that holds `path`, and the rest.
    fn rooted<'p>(&self, path: &'p [u8]) -> (&'static str, &'p [u8]) {
        let roots = self.checker.declared.iter().chain(&self.checker.inferred);
        let under = roots.filter_map(|(name, folder)| Some((*name, rest_of(folder, path)?)));
        under.min_by_key(|(_, rest)| rest.len()).unwrap_or(("", path))
    }

    /// Text that spells a root's path out leads every reader there, whatever its own root is.
    fn spells(&self, folder: &Path) -> bool {
        let finder = memmem::Finder::new(bytes_of(folder));
        self.texts
            .iter()
            .copied()
            .chain(self.options.iter().map(|it| &it[..]))
            .any(|it| finder.find(it).is_some())
    }

    /// The working folder, if its name is a string in the binary or starts one that was not given.
    fn working_folder_in_code(&self) -> Option<PathBuf> {
        let (folder, binary) = (working_folder().ok()?, self.artifact?.binary());
        let is_in = |folder: &Path| {
            let has =
                |end: &[u8]| memmem::find(binary, &[bytes_of(folder), end].concat()).is_some();
            folder.parent().is_some() && (has(b"\0") || has(b"/")) && !self.spells(folder)
        };
        let is_in = self.seen.knows_folder
            && self.seen.placement.is_none()
            && (is_in(&folder) || self.seen.folder.as_deref().is_some_and(is_in));
        is_in.then_some(folder)
    }

    /// Whether the build might come out otherwise with `root` at another path.
    fn depends_on_path(&self, root: &Root<'_>) -> bool {
        let Self { sources, headers, .. } = self;
        let texts = || self.texts.iter().copied().chain(sources.options.iter().map(|it| &it[..]));
        let path = memmem::Finder::new(bytes_of(root.path));
        if texts().any(|text| path.find(text).is_some()) {
            return true;
        }
        let is_inside = |path: &[u8]| {
            rest_of(root.path, path).is_some() && !(root.name == BASE && is_of_cuda(path_of(path)))
        };
        let inside = headers.iter().filter(|it| is_inside(it.0)).map(|it| &it.1.text[..]);
        let options = sources.options.iter().map(|options| &options[..]);
        let source = sources.texts.first().copied().filter(|_| root.source.is_some());
        let given = sources.all_text().map(|text| Macros::of(&Bytes::copy_from_slice(text)));
        let given: Vec<_> = given.collect();
        let all: Vec<_> = given.iter().chain(headers.iter().map(|it| it.1.macros())).collect();
        let asks = macros::may_ask_name(source.into_iter().chain(options).chain(inside), &all);
        self.artifact.is_none_or(|artifact| (root.may_be_in)(artifact, asks))
    }
}

/// CUDA's own headers all reach `__FILE__`, and only hand it on as a string, which the code shows.
fn is_of_cuda(header: &Path) -> bool {
    header.ancestors().skip(1).any(|folder| folder.join("cuda_runtime.h").exists())
}

fn has_forced_header(options: &[u8]) -> bool {
    ["-include", "-imacros", "__has_"]
        .iter()
        .any(|it| memmem::find(options, it.as_bytes()).is_some())
}

fn dependency(root: &str, path: &[u8], state: State, digest: Bytes) -> Dependency {
    Dependency {
        root: root.to_owned(),
        path: Bytes::copy_from_slice(path),
        state: state.into(),
        digest,
    }
}
