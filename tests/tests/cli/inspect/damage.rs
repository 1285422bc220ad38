//! Damaged and hostile files give a report or an error, within the stated limits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use jitcache_image::{Error, Report};
use jitcache_tests::images::{fat_sycl_app, nvcc, ocloc, sycl_app};
use jitcache_tests::need;

use super::{FATBIN, LZ4_FATBIN, SPLIT, single_binaries};

const ROUNDS: u64 = 1000;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

/// Adds up what each thread asks for.
struct Counting;

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().saturating_add(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The error for `bytes`, if any, having checked what it took to find out.
fn outcome(bytes: &[u8]) -> Option<Error> {
    ALLOCATED.set(0);
    let error = Report::of(bytes).err();
    let limit = (17 << 20) + 256 * bytes.len();
    assert!(ALLOCATED.get() <= limit, "{} bytes for a file of {}", ALLOCATED.get(), bytes.len());
    error
}

fn samples() -> Option<Vec<PathBuf>> {
    let mut files: Vec<_> = single_binaries()?.into_iter().map(|(file, ..)| file).collect();
    files.extend([ocloc("skl,tgllp", "zebin")?, nvcc(FATBIN)?, nvcc(LZ4_FATBIN)?]);
    files.extend([sycl_app(&[], &[SPLIT])?, fat_sycl_app(&[])?]);
    files.push(sycl_app(&[], &["-shared", "-s", "--offload-compress"])?);
    Some(files)
}

#[test]
fn truncated_and_corrupted_files_end_in_a_report_or_an_error() {
    for file in need!(samples()) {
        let sound = fs::read(&file).unwrap();
        assert!(outcome(&sound).is_none(), "{}", file.display());
        let mut errors = 0;
        for seed in 0..ROUNDS {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = sound.clone();
            if seed % 4 == 0 {
                bytes.truncate(random.usize(..bytes.len()));
            } else {
                (0..random.usize(1..32)).for_each(|_| corrupt(&mut bytes, &mut random));
            }
            let outcome = std::panic::catch_unwind(|| outcome(&bytes));
            let error = outcome.unwrap_or_else(|_| panic!("{}, seed {seed}", file.display()));
            errors += u64::from(error.is_some());
        }
        assert!(errors > 0, "no damage to {} was noticed", file.display());
    }
}

/// Flips a bit, or puts an extreme value where a size or an offset could be.
fn corrupt(bytes: &mut [u8], random: &mut fastrand::Rng) {
    let width = 1 << random.usize(..4);
    let at = random.usize(..bytes.len() / width) * width;
    let extremes = [0, 1, u64::MAX, u64::MAX >> 1, 1 << 31, 1 << 24, bytes.len() as u64];
    match random.choice(extremes).filter(|_| random.bool()) {
        Some(value) => bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]),
        None => bytes[at] ^= 1 << random.u8(..8),
    }
}

#[test]
fn a_member_that_claims_to_be_huge_is_refused_before_it_is_expanded() {
    let mut bytes = fs::read(need!(nvcc(FATBIN))).unwrap();
    let members = jitcache_image::fatbin::members(&bytes).unwrap();
    let size = members[1].contents().unwrap().len() as u64;
    let field = 8 * bytes.chunks(8).position(|word| word == size.to_le_bytes()).unwrap();
    for (claim, limit) in [(100_u64 << 20, "256 times its size"), (2 << 30, "1 GiB")] {
        bytes[field..field + 8].copy_from_slice(&claim.to_le_bytes());
        let error = outcome(&bytes).unwrap().to_string();
        assert!(error.starts_with("over the limit") && error.ends_with(limit), "{error}");
    }
}

#[test]
fn archives_within_archives_are_followed_only_so_far() {
    let wrap = |inner: Vec<u8>| {
        [format!("!<arch>\n{:48}{:<10}`\n", "inner/", inner.len()).into_bytes(), inner].concat()
    };
    let nested = |depth| (0..depth).fold(b"data".to_vec(), |inner, _| wrap(inner));
    assert!(outcome(&nested(4)).is_none());
    assert!(matches!(outcome(&nested(5)), Some(Error::Limit(_))));
}

#[test]
fn many_sections_with_one_long_name_are_refused() {
    const SECTIONS: u16 = 4000;
    let mut bytes = fs::read(need!(nvcc("-cubin -arch=sm_90a"))).unwrap();
    let names = bytes.len() as u64;
    bytes.extend([b'a'; 99_999].into_iter().chain([0]));
    let table = bytes.len() as u64;
    // The words of a section header: name and type, flags, address, offset, size and three more.
    let header = [3 << 32, 0, 0, names, 100_000, 0, 0, 0].map(u64::to_le_bytes).concat();
    bytes.extend(header.repeat(SECTIONS.into()));
    bytes[0x28..0x30].copy_from_slice(&table.to_le_bytes());
    bytes[0x3C..0x3E].copy_from_slice(&SECTIONS.to_le_bytes());
    assert!(matches!(outcome(&bytes), Some(Error::Limit(_))));
}
