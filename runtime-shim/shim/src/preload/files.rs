//! libc's ways to open or probe a path. During a traced build each reports its path; at any other
//! time it is one comparison and a jump.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_int, c_void},
    mem, ptr,
    sync::{
        Mutex,
        atomic::{AtomicPtr, Ordering::Relaxed},
    },
};

use jitcache_flow::{
    files::{Access, is_watching, observe},
    identity::{is_named, library_at},
};

use super::{
    Address, export, library,
    trampoline::{Call, finish},
};
use crate::guard::protect;

/// What follows a function's path.
#[derive(Clone, Copy)]
enum Then {
    OpenFlags,
    FopenMode,
    Nothing,
}

struct Function {
    name: &'static str,
    /// The argument that is a folder's descriptor, if any. The path is the next one.
    folder: Option<usize>,
    path: usize,
    then: Then,
    real: AtomicPtr<c_void>,
}

macro_rules! functions {
    ($($($name:ident)+: $folder:expr, $path:expr, $then:ident;)*) => {
        static FUNCTIONS: &[&Function] = &[$($(&$name::FUNCTION,)+)* &STATX];
        $($(mod $name {
            use super::*;

            pub static FUNCTION: Function = Function {
                name: concat!(stringify!($name), "\0"),
                folder: $folder,
                path: $path,
                then: Then::$then,
                real: AtomicPtr::new(ptr::null_mut()),
            };
            export!($name, route, FUNCTION);
        })+)*
    };
}

functions! {
    open open64 __open_2 __open64_2: None, 0, OpenFlags;
    openat openat64 __openat_2 __openat64_2: Some(0), 1, OpenFlags;
    fopen fopen64: None, 0, FopenMode;
    stat stat64 lstat lstat64 access euidaccess eaccess: None, 0, Nothing;
    fstatat fstatat64 faccessat: Some(0), 1, Nothing;
    __xstat __xstat64 __lxstat __lxstat64: None, 1, Nothing;
    __fxstatat __fxstatat64: Some(1), 2, Nothing;
}

static STATX: Function = Function {
    name: "statx\0",
    folder: Some(0),
    path: 1,
    then: Then::Nothing,
    real: AtomicPtr::new(ptr::null_mut()),
};

/// No trampoline: the standard library refers to this name weakly, and when the two are optimized
/// together, that makes a definition in assembly weak too.
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(at: usize, path: usize, flags: usize, mask: usize, to: usize) -> c_int {
    type Statx = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;
    let mut call = Call::new([at, path, flags, mask, to, 0]);
    // SAFETY: `route` names a function for these arguments, which are the caller's.
    unsafe {
        let next = mem::transmute::<Address, Statx>(route(&STATX, &mut call));
        next(call.arguments[0], path, flags, mask, to)
    }
}

/// The one thing done at load time. A lookup at first use could come from a signal handler, or wipe
/// an error that the host is about to fetch with `dlerror`.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn find_all() {
        FUNCTIONS.iter().for_each(|function| _ = function.real());
    }
    find_all
};

impl Function {
    fn real(&self) -> Option<Address> {
        if self.real.load(Relaxed).is_null() {
            // SAFETY: `functions!` ends each name in a NUL.
            let name = unsafe { CStr::from_bytes_with_nul_unchecked(self.name.as_bytes()) };
            // Newer glibc keeps the `__xstat` family only under its old versions.
            let old = |version: &CStr| {
                // SAFETY: both are C strings.
                let found =
                    unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()) };
                library::quietly(found)
            };
            let found = library::find(libc::RTLD_NEXT, name).map(Address::cast_mut);
            let found = found.or_else(|| old(c"GLIBC_2.2.5")).or_else(|| old(c"GLIBC_2.4"))?;
            self.real.store(found, Relaxed);
        }
        Some(self.real.load(Relaxed))
    }

    fn report(&self, arguments: &[usize; 6]) {
        // SAFETY: used on a path or a mode, which the caller passes as C strings.
        let text =
            |at: usize| (arguments[at] != 0).then(|| unsafe { CStr::from_ptr(arguments[at] as _) });
        let Some(path) = text(self.path) else { return };
        let flags = arguments[self.path + 1] as c_int;
        let access = match self.then {
            Then::Nothing => Access::Probe,
            Then::OpenFlags if flags & libc::O_CREAT != 0 => Access::Write,
            Then::OpenFlags if flags & libc::O_ACCMODE == libc::O_WRONLY => Access::Write,
            Then::OpenFlags => Access::Read,
            Then::FopenMode => match text(self.path + 1).map(CStr::to_bytes) {
                Some([b'r', ..]) => Access::Read,
                _ => Access::Write,
            },
        };
        observe(self.folder.map_or(libc::AT_FDCWD, |at| arguments[at] as c_int), path, access);
    }
}

/// NVRTC starts the CUDA driver for the sake of its cache, and nothing that the driver then opens
/// is an input. Looking an address up is slow in a large library, so the answers are kept.
fn is_cuda_driver(caller: Address) -> bool {
    /// Only ever tried, never waited for.
    static KNOWN: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
    let known = KNOWN.try_lock().ok().and_then(|known| known.get(&(caller as usize)).copied());
    known.unwrap_or_else(|| {
        let is_driver = library_at(caller).is_some_and(|path| is_named(&path, &["libcuda.so"]));
        _ = KNOWN.try_lock().map(|mut known| known.insert(caller as usize, is_driver));
        is_driver
    })
}

extern "C" fn route(function: &Function, call: &mut Call) -> Address {
    // SAFETY: no preconditions.
    let errno = unsafe { libc::__errno_location() };
    if is_watching() {
        // SAFETY: it points to this thread's `errno`.
        let before = unsafe { *errno };
        protect(
            || (!is_cuda_driver(call.caller)).then(|| function.report(&call.arguments)),
            || None,
        );
        // SAFETY: as above.
        unsafe { *errno = before };
    }
    function.real().unwrap_or_else(|| {
        // SAFETY: as above.
        unsafe { *errno = libc::ENOSYS };
        finish(call, usize::MAX)
    })
}
