//! What the hooks of all three libraries need at the C boundary.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr, c_char, c_int, c_void},
    fs, mem,
    os::unix::ffi::OsStrExt,
    path::Path,
    slice,
    sync::{Arc, Mutex},
};

use jitcache_flow::{Bypass, recipe::Recipe};

use crate::{
    guard::{lock, protect},
    preload::{Address, Library},
};

/// `CUresult`, `nvrtcResult` or `nvJitLinkResult`.
pub type Status = c_int;
pub const SUCCESS: Status = 0;
/// A program, a linker, a module or a library.
pub type Handle = *mut c_void;
pub type Strings = *const *const c_char;

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// The call that the application made.
pub struct Real<'a> {
    pub address: Address,
    invoke: &'a dyn Fn() -> Status,
    status: OnceCell<Status>,
}

impl Real<'_> {
    /// Makes the call, unless it has been made.
    pub fn call(&self) -> Status {
        *self.status.get_or_init(self.invoke)
    }
}

/// Runs a handler, and makes the real call if it gives no status. So does a call that a library
/// makes of its own exports.
pub fn handle(
    address: Address,
    invoke: &dyn Fn() -> Status,
    handler: impl FnOnce(&Real<'_>) -> Option<Status>,
) -> Status {
    thread_local! {
        static INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if INSIDE.replace(true) {
        return invoke();
    }
    let real = Real { address, invoke, status: OnceCell::new() };
    let status = protect(|| handler(&real), || None);
    INSIDE.set(false);
    status.unwrap_or_else(|| real.call())
}

/// Declares C functions for [`crate::preload::hooks`]. Each runs the function after its `=`, with
/// the [`Real`] call, any values in parentheses, and the arguments.
macro_rules! handlers {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $($handler:ident)::+ $(($value:expr))?;)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $crate::cuda::foreign::Status {
            let address = $crate::preload::Hook::real();
            // SAFETY: the real function has this signature, and the arguments are the
            // application's for it.
            unsafe {
                let real: unsafe extern "C" fn($($type),*) -> $crate::cuda::foreign::Status =
                    $crate::cuda::foreign::function(address);
                $crate::cuda::foreign::handle(address, &|| real($($argument),*), |real| {
                    $($handler)::+(real, $($value,)? $($argument),*)
                })
            }
        }
    )*};
}
pub(super) use handlers;

/// # Safety
/// `F` is a pointer to the kind of function at `address`.
pub unsafe fn function<F: Copy>(address: Address) -> F {
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&address) }
}

/// # Safety
/// `F` is a pointer to the kind of function that `name` is.
pub unsafe fn find<F: Copy>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    Some(unsafe { function(library.symbol(&CString::new(name).ok()?)?) })
}

/// The two functions that give an output: its size, then its bytes.
#[derive(Clone, Copy)]
pub struct Getter {
    pub size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
    pub bytes: unsafe extern "C" fn(Handle, *mut u8) -> Status,
}

impl Getter {
    /// # Safety
    /// `handle` is a live object of this getter's library.
    pub unsafe fn read(self, handle: Handle) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise. Some logs end in a NUL that their size leaves out.
        unsafe {
            check((self.size)(handle, &mut size)).ok()?;
            let mut bytes = vec![0; size + 1];
            if size > 0 {
                check((self.bytes)(handle, bytes.as_mut_ptr())).ok()?;
            }
            bytes.truncate(size);
            Some(bytes)
        }
    }
}

/// What we know of the application's objects.
pub struct Registry<T>(Mutex<BTreeMap<usize, Arc<Mutex<T>>>>);

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn insert(&self, handle: Handle, object: T) {
        lock(&self.0).insert(handle as usize, Arc::new(Mutex::new(object)));
    }

    pub fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let object = lock(&self.0).get(&(handle as usize))?.clone();
        Some(action(&mut lock(&object)))
    }

    /// Forgets an object before `destroy` frees its handle for another thread to get.
    pub fn remove<R>(&self, handle: Handle, destroy: impl FnOnce(&T) -> R) -> Option<R> {
        let object = lock(&self.0).remove(&(handle as usize))?;
        Some(destroy(&lock(&object)))
    }
}

/// One value for each copy of a library in the process.
pub struct PerLibrary<T: 'static>(Mutex<Vec<(Library, &'static T)>>);

impl<T> PerLibrary<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(&self, library: Library, make: fn(Library) -> Option<T>) -> Option<&'static T> {
        let known = lock(&self.0).iter().find(|known| known.0 == library).map(|known| known.1);
        known.or_else(|| {
            let value = &*Box::leak(Box::new(make(library.clone())?));
            lock(&self.0).push((library, value));
            Some(value)
        })
    }
}

/// Refuses a release with a function that we do not hook. After a hit it would see an object on
/// which nothing has run.
pub fn refuse_unknown(library: &Library, is_unknown: impl Fn(&str) -> bool) -> Result<(), Bypass> {
    let mut names = library.names().filter_map(|name| str::from_utf8(name).ok());
    names.find(|name| is_unknown(name)).map_or(Ok(()), |name| {
        Err(Bypass::new("unknown-release", format_args!("the library has {name}")))
    })
}

/// The library that a recipe was recorded with, or else today's of that name.
pub fn library_of(recipe: &Recipe) -> Result<Library, String> {
    let path = path_of(&recipe.library);
    let name = Path::new(path.file_name().unwrap_or_default());
    Library::load([path, name]).ok_or_else(|| format!("{} cannot be loaded", path.display()))
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The content of a regular file. Reading a pipe would take its bytes from the driver.
pub fn read_file(path: &CStr) -> Option<Vec<u8>> {
    let path = path_of(path.to_bytes());
    path.is_file().then(|| fs::read(path).ok())?
}

/// # Safety
/// `start` is null or a C string that outlives `'a`.
pub unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// # Safety
/// `start` is null or has `count` elements that outlive `'a`.
pub unsafe fn list<'a, T>(start: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match count.try_into().ok()? {
        0 => Some(&[]),
        // SAFETY: the caller's promise.
        count => (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, count) }),
    }
}

/// Copies of `count` strings, unless a pointer is null.
///
/// # Safety
/// As for [`list`] and [`string`].
pub unsafe fn strings(start: Strings, count: impl TryInto<usize>) -> Option<Vec<CString>> {
    // SAFETY: the caller's promise.
    unsafe { list(start, count)?.iter().map(|&each| Some(string(each)?.into())).collect() }
}

pub fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

/// Strings from a recipe.
pub fn c_strings(all: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<CString>, String> {
    let all = all.into_iter().map(|bytes| CString::new(bytes.as_ref()));
    all.collect::<Result<_, _>>().map_err(|error| format!("the recording is damaged: {error}"))
}
