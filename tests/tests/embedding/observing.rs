//! Ways of reading that none of the real compilers uses today, in a compiler that stands for a later
//! release.

use std::ffi::{CString, c_char, c_long};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use jitcache_flow::dependencies::Sources;
use jitcache_flow::identity::opencl::Family;
use jitcache_flow::{Artifact, Build, Bypass, Cache, Compiler, Description, Environment, Settings};
use jitcache_tests::{Rig, Sandbox, Workload};

struct Call<'a> {
    compiler: &'a Compiler,
    compile: unsafe extern "C" fn(*const c_char, *const c_char) -> c_long,
    way: CString,
    path: CString,
}

impl Build for Call<'_> {
    type Output = c_long;
    type Error = ();

    fn backend(&self) -> &str {
        "test/compile"
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = Description::default();
        key.watch(self.compiler)?.inputs.text("way", self.way.to_bytes());
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        Some(Sources::default())
    }

    fn build(&mut self) -> Result<c_long, ()> {
        // SAFETY: it takes two C strings.
        Ok(unsafe { (self.compile)(self.way.as_ptr(), self.path.as_ptr()) })
    }

    fn capture(&mut self, output: &c_long) -> Result<Artifact, Bypass> {
        Ok(Artifact::new(output.to_string()))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<c_long> {
        str::from_utf8(artifact.binary()).ok()?.parse().ok()
    }
}

fn relink(link: &Path, target: &str) {
    _ = fs::remove_file(link);
    symlink(target, link).unwrap();
}

#[test]
fn each_way_of_reading_counts_or_bypasses() {
    let rig = Rig::new(Sandbox::new());
    let cache = Cache::new(Settings::new(rig.endpoint().parse().unwrap()));
    let path = Workload::c("embedding/compiler.c").arg("-pthread").shared("libcompiler.so").build();
    let compiler = Compiler::new(Family::Other.table(), &path, Environment::new(|_| true));
    // SAFETY: the library has this function, and is never closed.
    let compile = unsafe {
        *Box::leak(Box::new(libloading::Library::new(&path).unwrap())).get(b"compile").unwrap()
    };
    let call = |way: &str, path: &str| {
        let path = CString::new(rig.path(path).into_os_string().into_encoded_bytes()).unwrap();
        Call { compiler: &compiler, compile, way: CString::new(way).unwrap(), path }
    };

    // The two targets are one file, so only the link's own text tells them apart.
    fs::hard_link(rig.write("a", ""), rig.path("bb")).unwrap();
    let edit = |stage: usize| _ = rig.write("folder/file", ["1", "2"][stage]);
    let point = |stage: usize| relink(&rig.path("link"), ["a", "bb"][stage]);
    let add = |stage: usize| _ = rig.write(format!("folder/{stage}"), "");
    let cases: [(_, _, &dyn Fn(usize)); 6] = [
        ("thread", "folder/file", &edit),
        ("pool", "folder/file", &edit),
        ("openat", "folder", &edit),
        ("readlink", "link", &point),
        ("realpath", "link", &point),
        ("opendir", "folder", &add),
    ];
    for (way, path, change) in cases {
        let results = [0, 1].map(|stage| {
            change(stage);
            let real = call(way, path).build();
            for is_hit in [false, true] {
                let built = cache.get_or_build(&mut call(way, path));
                assert_eq!(
                    (built.result, built.hit),
                    (real, is_hit),
                    "{way} {stage}\n{}",
                    rig.daemon.explanations()
                );
            }
            real
        });
        assert_ne!(results[0], results[1], "{way}");
    }
    for way in ["unseen", "program"] {
        assert!(cache.get_or_build(&mut call(way, "a")).receipt.is_none(), "{way}");
    }
    assert_eq!(rig.daemon.stats().counters.unwrap().bypasses["unobserved"], 2);
}
