//! Points the loaded libraries' slots for libc's functions at our trampolines.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString},
    io, mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use jitcache_arch::{Address, Call, thunks};
use rustix::mm::{MprotectFlags, mprotect};

use super::functions::Function;
use crate::{
    identity::loaded::{self, Object},
    process::{Lock, OnceBox},
};

/// What is called in place of a function: it gets the function, its real address and the call.
pub(super) type Router = fn(Function, Address, &mut Call) -> Address;

const THUNKS: usize = 512;

/// What each thunk stands for. Libraries may have bound one name to different functions.
static BOUND: [OnceBox<(Router, Function, usize)>; THUNKS] = [const { OnceBox::new() }; THUNKS];

thunks!(thunk, THUNKS, enter);

extern "C" fn enter(index: usize, call: &mut Call) -> Address {
    let &(route, function, real) = BOUND[index].get().expect("a thunk that was handed out");
    route(function, real as Address, call)
}

fn bind(route: Router, function: Function, real: usize) -> io::Result<usize> {
    let index = BOUND.iter().position(|slot| {
        let bound = slot.get_or_init(|| Box::new((route, function, real)));
        bound.2 == real && bound.1.name == function.name
    });
    Ok(thunk(index.ok_or(io::Error::other("there are too many hooks"))?) as usize)
}

#[derive(Default)]
struct Patched {
    /// The first addresses of the objects that are done, when the process had unloaded so many.
    objects: BTreeSet<usize>,
    unloads: u64,
    /// Slots that the loader had yet to fill, each with what it would put there. A thread may have
    /// been about to do that.
    lazy: Vec<(usize, usize)>,
}

/// Never held while the loader is called: a constructor that builds holds the loader's lock first.
static PATCHED: Lock<Patched> =
    Lock::new(Patched { objects: BTreeSet::new(), unloads: 0, lazy: Vec::new() });

struct Slot {
    address: usize,
    function: Function,
    /// For a slot that the loader has yet to fill: the version that is asked for, if any.
    lazy: Option<Option<CString>>,
    is_programs: bool,
    real: usize,
}

/// What becomes of an object that brings its own `malloc`. An allocator reads its settings under its
/// own lock, so a hook that allocates must leave it out. That goes for the sanitizers too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    WithoutAllocators,
    /// The program is hooked even so.
    WithProgram,
}

/// Makes the hooks reach every library that is loaded now. Returns whether any was new.
pub(super) fn reach(route: Router, scope: Scope) -> io::Result<bool> {
    // A try fails only if a library is unloaded meanwhile.
    for _ in 0..8 {
        let (mut new, mut unloads) = (BTreeSet::new(), 0);
        loaded::each(|object| {
            let (mut patched, start) = (PATCHED.lock(), object.range().start);
            unloads = object.unloads();
            if patched.unloads != unloads {
                *patched = Patched { unloads, ..Patched::default() };
            }
            new.extend(Some(start).filter(|start| !patched.objects.contains(start)));
        });
        if new.is_empty() || patch_all(route, scope, &new, unloads)? {
            return Ok(!new.is_empty());
        }
    }
    Err(io::Error::other("libraries keep being unloaded"))
}

/// Whether no slot has gone back to its real function since it was patched.
pub(super) fn have_held() -> bool {
    let (mut have_held, mut is_first) = (true, true);
    loaded::each(|object| {
        let mut patched = PATCHED.lock();
        if mem::take(&mut is_first) && patched.unloads == object.unloads() {
            // SAFETY: no object has gone since these were patched.
            have_held =
                patched.lazy.iter().all(|&(at, real)| unsafe { word(at) }.load(Relaxed) != real);
        }
        if !have_held {
            *patched = Patched::default();
        }
    });
    have_held
}

/// # Safety
/// `address` is that of an aligned word, which stays mapped.
unsafe fn word<'a>(address: usize) -> &'a AtomicUsize {
    // SAFETY: the caller's promise.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }
}

fn patch_all(route: Router, scope: Scope, new: &BTreeSet<usize>, unloads: u64) -> io::Result<bool> {
    // An object is listed before it is relocated. This waits for the loader to finish.
    crate::identity::library_at(reach as Address);
    let is_new =
        |object: &Object<'_>| object.unloads() == unloads && new.contains(&object.range().start);
    let functions: BTreeMap<_, _> = Function::all().map(|it| (it.name.as_bytes(), it)).collect();
    let (mut slots, mut program) = (BTreeMap::new(), 0..0);
    loaded::each(|object| {
        if object.path().as_os_str().is_empty() {
            program = object.range();
        }
        if is_new(object) {
            slots.insert(object.range().start, slots_of(object, scope, &functions));
        }
    });
    let mut resolved = BTreeMap::new();
    for slot in slots.values_mut().flatten() {
        if let Some(version) = &slot.lazy {
            let (name, known) = (slot.function.name, (slot.function.name, version.clone()));
            slot.real = *resolved.entry(known).or_insert_with(|| resolve(name, version.as_deref()));
            // A program that takes a function's address stands for it, through this very slot.
            if slot.is_programs && program.contains(&slot.real) {
                slot.real = 0;
            }
        }
    }
    let mut result = Ok(true);
    loaded::each(|object| {
        let (mut patched, start) = (PATCHED.lock(), object.range().start);
        if object.unloads() != unloads {
            result = Ok(false);
        } else if let Some(slots) = slots.get(&start).filter(|_| !patched.objects.contains(&start))
        {
            for slot in slots.iter().filter(|slot| slot.real != 0) {
                if let Err(error) = patch(route, object, slot) {
                    return result = Err(error);
                }
                patched.lazy.extend(slot.lazy.is_some().then_some((slot.address, slot.real)));
            }
            patched.objects.insert(start);
        }
    });
    result
}

fn slots_of(object: &Object<'_>, scope: Scope, functions: &BTreeMap<&[u8], Function>) -> Vec<Slot> {
    let is_exempt = scope == Scope::WithProgram && object.path().as_os_str().is_empty();
    // What the shim itself reads is no build's input.
    if (object.defines(c"malloc") && !is_exempt) || is_shim(object) {
        return Vec::new();
    }
    let ours = thunk(0) as usize..thunk(THUNKS) as usize;
    let imports = object.imports(|name| functions.contains_key(name.to_bytes())).into_iter();
    let imports = imports.filter(|it| it.slot.is_multiple_of(8) && object.is_data(it.slot));
    let slots = imports.map(|import| {
        // SAFETY: the slot is in this object.
        let real = unsafe { word(import.slot) }.load(Relaxed);
        let is_lazy = import.is_call && object.range().contains(&real);
        Slot {
            address: import.slot,
            function: functions[import.name.to_bytes()],
            lazy: is_lazy.then(|| import.version.map(Into::into)),
            is_programs: object.path().as_os_str().is_empty(),
            real,
        }
    });
    slots.filter(|slot| !ours.contains(&slot.real)).collect()
}

pub(super) fn is_shim(object: &Object<'_>) -> bool {
    object.soname().is_some_and(|name| name.to_bytes().starts_with(b"libjitcache"))
}

/// What the loader would bind: an interposer's function, or else libc's of that version.
fn resolve(name: &str, version: Option<&CStr>) -> usize {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the names are C strings. A lookup's error is ours to clear.
    unsafe {
        let newest = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as usize;
        let exact = version.map(|it| libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), it.as_ptr()));
        libc::dlerror();
        let exact = exact.map_or(0, |exact| exact as usize);
        let mut are_together = false;
        loaded::each(|it| are_together |= [newest, exact].iter().all(|at| it.range().contains(at)));
        if newest == 0 || are_together { exact } else { newest }
    }
}

/// The loader's list is locked meanwhile, so no other thread changes these pages.
fn patch(route: Router, object: &Object<'_>, slot: &Slot) -> io::Result<()> {
    let size = rustix::param::page_size();
    let (page, sealed) = (slot.address & !(size - 1), object.sealed());
    let is_sealed = (sealed.start & !(size - 1)..sealed.end & !(size - 1)).contains(&page);
    let ours = bind(route, slot.function, slot.real)?;
    // SAFETY: the page is this object's data, and is left as it was. The thunk goes on to the
    // function that the slot led to.
    unsafe {
        if is_sealed {
            mprotect(page as _, size, MprotectFlags::READ | MprotectFlags::WRITE)?;
        }
        word(slot.address).store(ours, std::sync::atomic::Ordering::Release);
        if is_sealed {
            mprotect(page as _, size, MprotectFlags::READ)?;
        }
    }
    Ok(())
}
