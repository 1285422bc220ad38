//! A random tree of headers and links, the build that reads it, and changes to either.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use jitcache_tests::builder::Compiler;

/// The working folders. Each has the same layout.
const ROOTS: [&str; 2] = ["one", "two"];
const FOLDERS: [&str; 4] = [".", "a", "b", "a/deep"];
/// A link to one of the folders, in each root.
const LINK: &str = "link";
/// A header includes only later ones, so that none includes itself.
const NAMES: [&str; 3] = ["x.h", "y.h", "z.def"];

/// Headers are numbered, and the result has a bit for each that was read, and one for each that was
/// read again. There are few, so that a change often brings an earlier state back.
const NUMBERS: u32 = 12;

pub struct Tree {
    random: Rng,
    top: PathBuf,
    /// Names of variables, each with a value. The first can change the result.
    settings: &'static [(&'static str, &'static str)],
    prelude: String,
    pub options: String,
    pub folder: PathBuf,
    pub variables: Vec<(&'static str, Option<&'static str>)>,
    pub has_set_variables: bool,
    /// Whether the compiler is told to keep its own cache in a folder above the tree.
    pub is_in_vendor_cache: bool,
}

impl Tree {
    pub fn new(compiler: &Compiler, top: PathBuf, seed: u64) -> Self {
        let settings: &[_] = match compiler {
            Compiler::Nvrtc(_) => &[("NVRTC_APPEND_FLAGS", "-DSET=1"), ("UNREAD", "1")],
            Compiler::Intel(_) => &[("OPENCL_PROGRAM_COMPILE_OPTIONS", "-DSET=1"), ("UNREAD", "1")],
            Compiler::Hiprtc(_) => &[("CPATH", "b"), ("UNREAD", "1")],
            Compiler::Rusticl(_) => &[("RUSTICL_FEATURES", "fp64"), ("UNREAD", "1")],
            Compiler::Pocl(_) => &[("POCL_EXTRA_BUILD_FLAGS", "-DSET=1"), ("UNREAD", "1")],
        };
        let mut tree = Self {
            random: Rng::with_seed(seed),
            folder: top.join(ROOTS[0]),
            top,
            settings,
            prelude: String::new(),
            options: String::new(),
            variables: settings.iter().map(|setting| (setting.0, None)).collect(),
            has_set_variables: false,
            is_in_vendor_cache: false,
        };
        tree.is_in_vendor_cache = tree.random.u8(..4) == 0;
        for root in ROOTS.map(|root| tree.top.join(root)) {
            FOLDERS[1..].iter().for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
            symlink("a", root.join(LINK)).unwrap();
        }
        for _ in 0..16 {
            let file = tree.any_file();
            tree.write(&file);
        }
        tree.choose_options();
        tree.choose_prelude();
        tree
    }

    pub fn source(&self, compiler: &Compiler) -> String {
        let (mut prelude, mut sum) = (self.prelude.clone(), "0".to_owned());
        let flags = (0..NUMBERS).flat_map(|n| [format!("READ{n}"), format!("AGAIN{n}")]);
        for (bit, flag) in flags.chain(["SET".into(), "OPTION".into()]).enumerate() {
            prelude += &format!("#ifndef {flag}\n#define {flag} 0\n#endif\n");
            sum += &format!(" + ({flag} << {bit})");
        }
        compiler.source(&prelude, &sum)
    }

    /// What is read through `/proc`, or beside a loop of links, need not be cached.
    pub fn must_hit(&self) -> bool {
        let folders = ROOTS.iter().flat_map(|root| FOLDERS.map(|it| self.top.join(root).join(it)));
        let mut files = folders.flat_map(|folder| NAMES.map(|name| folder.join(name)));
        let is_loop = |error: std::io::Error| error.raw_os_error() == Some(libc::ELOOP);
        !self.options.contains("/proc/") && !files.any(|file| file.metadata().is_err_and(is_loop))
    }

    /// Changes one thing, and says what.
    pub fn change(&mut self) -> String {
        let file = self.any_file();
        let other = self.any_root().join(self.pick(&FOLDERS)).join(file.file_name().unwrap());
        let can_link = other.is_file() && other.canonicalize().ok() != file.canonicalize().ok();
        let (verb, detail) = match self.random.u32(..20) {
            0..2 => ("remove", fs::remove_file(&file).map_or("nothing".into(), |()| show(&file))),
            2..4 if other != file => {
                let _ = fs::remove_file(&file);
                symlink(&other, &file).unwrap();
                ("link", format!("{} to {}", show(&file), show(&other)))
            }
            4..6 if can_link => {
                let target = other.canonicalize().unwrap();
                let _ = fs::remove_file(&file);
                fs::hard_link(target, &file).unwrap();
                ("hard-link", format!("{} to {}", show(&file), show(&other)))
            }
            6..9 if file.is_file() => {
                let text = fs::read_to_string(&file).unwrap();
                fs::remove_file(&file).unwrap();
                put(&file, &text);
                ("make a copy of its own of", show(&file))
            }
            9 => {
                let (link, target) = (self.any_root().join(LINK), self.pick(&FOLDERS));
                fs::remove_file(&link).and_then(|()| symlink(target, &link)).unwrap();
                ("link", format!("{} to {target}", show(&link)))
            }
            10..13 => {
                self.folder = self.top.join(ROOTS[usize::from(self.folder.ends_with(ROOTS[0]))]);
                ("enter", show(&self.folder))
            }
            13 => ("use the options", self.choose_options()),
            14 => ("use the source", self.choose_prelude()),
            15 => {
                let index = self.random.usize(..self.settings.len());
                self.has_set_variables |= index == 0;
                let (name, value) = &mut self.variables[index];
                *value = value.xor(Some(self.settings[index].1));
                ("set", format!("{name} to {value:?}"))
            }
            _ => ("write", format!("{:?} to {}", self.write(&file), show(&file))),
        };
        format!("{verb} {detail}")
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    /// Mostly the working folder.
    fn any_root(&mut self) -> PathBuf {
        if self.random.bool() {
            return self.folder.clone();
        }
        let root = self.pick(&ROOTS);
        self.top.join(root)
    }

    fn any_file(&mut self) -> PathBuf {
        self.any_root().join(self.pick(&FOLDERS)).join(self.pick(&NAMES))
    }

    /// Includes one of `names` if it can be found, so that builds seldom fail.
    fn include(&mut self, names: &[&'static str]) -> String {
        let way = self.pick(&["", "", "", "a/", "b/", "link/", "../", "link/../", "deep/"]);
        let path = format!("{way}{}", self.pick(names));
        let path = if self.random.u8(..4) == 0 { format!("<{path}>") } else { format!("{path:?}") };
        format!("#if __has_include({path})\n#include {path}\n#endif\n")
    }

    /// Writes in place, so through links, unless the link leads nowhere.
    fn write(&mut self, file: &Path) -> String {
        let n = self.random.u32(..NUMBERS);
        let mut text = self.pick(&["", "#pragma once\n", "#pragma once\n"]).to_owned();
        text += &format!("#ifdef READ{n}\n#define AGAIN{n} 1\n#endif\n#define READ{n} 1\n");
        let later = &NAMES[1 + NAMES.iter().position(|name| file.ends_with(name)).unwrap()..];
        if !later.is_empty() {
            text += &self.include(later);
        }
        if !file.exists() {
            let _ = fs::remove_file(file);
        }
        put(file, &text);
        text
    }

    fn choose_options(&mut self) -> String {
        let mut options = vec![self.pick(&["-DOPTION=0", "-DOPTION=1"]).to_owned()];
        for _ in 0..self.random.u8(1..4) {
            let start = match self.random.u8(..18) {
                0..3 => show(&self.any_root()) + "/",
                3..6 => format!("../{}/", self.pick(&ROOTS)),
                6 => "/proc/self/cwd/".into(),
                _ => String::new(),
            };
            let folder = self.pick(&[".", "a", "b", "a/deep", "link", "link/..", "absent"]);
            options.push(format!("-I{start}{folder}"));
        }
        self.options = options.join(" ");
        self.options.clone()
    }

    fn choose_prelude(&mut self) -> String {
        self.prelude = if self.random.u8(..6) == 0 {
            // This one includes nothing, and only the preprocessor can tell that it probes.
            let probe = |(n, name)| {
                format!("#if J(__has_, include)({name:?})\n#define READ{n} 1\n#endif\n")
            };
            "#define J(a, b) a##b\n".to_owned() + &String::from_iter((0..).zip(NAMES).map(probe))
        } else {
            (0..5).map(|_| self.include(&NAMES)).collect()
        };
        format!("{:?}", self.prelude)
    }
}

/// Every file has one modification time.
fn put(file: &Path, text: &str) {
    fs::write(file, text).unwrap();
    let time = UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    File::open(file).unwrap().set_modified(time).unwrap();
}

fn show(path: &Path) -> String {
    path.display().to_string()
}
