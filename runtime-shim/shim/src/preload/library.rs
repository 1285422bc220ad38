//! Looks symbols up without passing through our own `dlsym`.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    mem::{self, MaybeUninit},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr, slice,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use jitcache_arch::{Address, OLDEST_GLIBC};
use jitcache_flow::{
    identity::{library_at, loaded_libraries},
    process::{OnceBox, without_fork},
};

use crate::copies::is_ours;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

pub type FindNext = unsafe extern "C" fn(*const c_char) -> Address;

/// Set when the stub has our place in the global scope.
static BEHIND_STUB: OnceBox<FindNext> = OnceBox::new();

pub fn stand_behind(find_next: FindNext) {
    BEHIND_STUB.get_or_init(|| Box::new(find_next));
}

/// What comes after our exports in the global scope.
fn find_next(name: &CStr) -> Option<Address> {
    // SAFETY: the name is a C string.
    let found = BEHIND_STUB.get().map(|find_next| unsafe { find_next(name.as_ptr()) });
    match found {
        Some(found) if !is_ours(found) => Some(found).filter(|found| !found.is_null()),
        _ => find(libc::RTLD_NEXT, name).filter(|&found| !is_ours(found)),
    }
}

/// The `dlsym` that the program would have had without us: libc's, or another interposer's.
///
/// A sanitizer calls this before it can serve `malloc`, so it allocates nothing and takes no lock.
pub fn next_dlsym() -> Dlsym {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    if NEXT.load(Relaxed).is_null() {
        let next = match BEHIND_STUB.get() {
            Some(_) => find_next(c"dlsym"),
            None => find(libc::RTLD_NEXT, c"dlsym"),
        };
        NEXT.store(next.unwrap_or(system_dlsym() as Address).cast_mut(), Relaxed);
    }
    // SAFETY: it is a `dlsym`.
    unsafe { mem::transmute::<*mut c_void, Dlsym>(NEXT.load(Relaxed)) }
}

/// libc's own. An interposer's may not keep the meaning of `RTLD_NEXT`.
fn system_dlsym() -> Dlsym {
    static SYSTEM: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    if SYSTEM.load(Relaxed).is_null() {
        // SAFETY: the names are C strings, and `dlvsym` lies in the library that has `dlsym`.
        unsafe {
            let find = |scope| libc::dlvsym(scope, c"dlsym".as_ptr(), OLDEST_GLIBC.as_ptr());
            let (mut found, libc) = (find(libc::RTLD_DEFAULT), owner(libc::dlvsym as Address));
            // The stub's has that version too.
            if let Some(libc) =
                libc.filter(|it| owner(found).is_none_or(|owner| owner.dli_fbase != it.dli_fbase))
            {
                found = find(libc::dlopen(libc.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            }
            SYSTEM.store(found, Relaxed);
        }
    }
    // SAFETY: it is a `dlsym`.
    unsafe { mem::transmute::<*mut c_void, Dlsym>(SYSTEM.load(Relaxed)) }
}

/// A lookup that leaves no error behind for the host's `dlerror`.
pub fn find(handle: *mut c_void, name: &CStr) -> Option<Address> {
    // SAFETY: callers pass a live handle or a pseudo-handle.
    quietly(unsafe { system_dlsym()(handle, name.as_ptr()) }).map(<*mut c_void>::cast_const)
}

pub fn quietly(result: *mut c_void) -> Option<*mut c_void> {
    if result.is_null() {
        // SAFETY: no preconditions.
        unsafe { libc::dlerror() };
    }
    (!result.is_null()).then_some(result)
}

fn owner(address: Address) -> Option<libc::Dl_info> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: when `dladdr` succeeds it fills `found`.
    unsafe { (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
}

fn open(path: &Path, flags: i32) -> Option<*mut c_void> {
    let path = CString::new(path.as_os_str().as_bytes()).ok().filter(|path| !path.is_empty())?;
    // SAFETY: the path is a C string.
    quietly(without_fork(|| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) }))
}

/// `name` as the loaded library at `path`, or one that it needs, defines it.
fn find_from(path: &Path, name: &CStr) -> Option<Address> {
    let handle = open(path, libc::RTLD_NOLOAD)?;
    let found = find(handle, name);
    // SAFETY: this gives back the reference that `open` took.
    unsafe { libc::dlclose(handle) };
    found.filter(|&found| !is_ours(found))
}

/// The function that a call of `name` from `caller` would have reached without us.
pub fn resolve(name: &CStr, caller: Address) -> Option<Address> {
    let global = find_next(name);
    let own = library_at(caller).and_then(|path| find_from(&path, name));
    match (global, own) {
        // Symbol versions keep two releases of one library apart, and our export has none.
        (Some(global), Some(own)) if stem(global) == stem(own) => Some(own),
        (None, None) => loaded_libraries().iter().find_map(|path| find_from(path, name)),
        _ => global.or(own),
    }
}

/// `libnvrtc` for an address in `libnvrtc.so.13`.
fn stem(address: Address) -> Option<String> {
    Some(library_at(address)?.file_name()?.to_str()?.split(['.', '-']).next()?.to_owned())
}

/// A vendor's library. It stays loaded from now on, so its functions can be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    handle: usize,
    path: PathBuf,
}

impl Library {
    /// The loaded library that holds `address`.
    pub fn containing(address: Address) -> Option<Self> {
        let path = library_at(address)?;
        Some(Self { handle: open(&path, libc::RTLD_NOLOAD)? as usize, path })
    }

    /// Loads the first of `names` that there is, as an application would.
    pub fn load<'a>(names: impl IntoIterator<Item = &'a Path>) -> Option<Self> {
        let load = |path: &Path| Some(Self { handle: open(path, 0)? as usize, path: path.into() });
        names.into_iter().find_map(load)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The real function, never a hook. When the library is only an interposer for some functions,
    /// the others are found behind it.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        let own = find(self.handle as *mut c_void, name).filter(|&found| !is_ours(found));
        own.or_else(|| find_next(name))
    }

    /// Any function of its own, also where it is a copy of the shim.
    pub fn export(&self, name: &CStr) -> Option<Address> {
        find(self.handle as *mut c_void, name)
    }

    /// The names in its dynamic string table, among them all that it exports.
    pub fn names(&self) -> impl Iterator<Item = &'static [u8]> {
        const STRING_TABLE: usize = 5;
        const STRING_TABLE_SIZE: usize = 10;
        // SAFETY: glibc's handle is a `link_map`, whose third word leads to the dynamic section:
        // pairs of a tag and a value, up to a zero tag. The loader has relocated the table's
        // address, and the library stays loaded.
        let table = unsafe {
            let section = *(self.handle as *const *const [usize; 2]).add(2);
            let entries = || (0..).map(|at| *section.add(at)).take_while(|entry| entry[0] != 0);
            let value = |tag| entries().find(|entry| entry[0] == tag).map(|entry| entry[1]);
            let table = value(STRING_TABLE).zip(value(STRING_TABLE_SIZE));
            table.map_or(&[][..], |(start, size)| slice::from_raw_parts(start as *const u8, size))
        };
        table.split(|&byte| byte == 0)
    }
}
