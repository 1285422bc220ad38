//! The in-memory caches and the map of globals, on a backend that stalls and fails on demand.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, RwLock};
use std::thread;

use jitcache_flow::{Bypass, Cache, Description, Endpoint, Settings};
use jitcache_image::sycl::{Image, Property, Scope, Value};
use jitcache_programs::GlobalName::{Host, Id};
use jitcache_programs::{
    Backend, Context, Device, DeviceKind, Environment, Error, Job, Options, Place, ProgramManager,
    Request,
};
use jitcache_tests::wait_until;

type Result<T> = std::result::Result<T, Error>;
type Variables = Mutex<HashMap<String, [u8; 8]>>;

const IN_CONTEXT: (&str, [u8; 8]) = ("in_context", [8, 0, 0, 0, 0, 0, 0, 0]);
const IN_IMAGE: (&str, [u8; 8]) = ("in_image", [8, 0, 0, 0, 1, 0, 0, 0]);

/// Two devices. Every variable and allocation has 8 bytes.
struct Fake {
    devices: [Device; 2],
    builds: AtomicUsize,
    /// What the next builds fail with.
    failures: Mutex<VecDeque<Error>>,
    /// Builds wait while this is held.
    gate: RwLock<()>,
}

impl Fake {
    fn access(place: Place<'_, Self>, access: impl FnOnce(&mut [u8; 8])) -> Result<()> {
        match place {
            Place::Memory(memory) => access(&mut memory.lock().unwrap()),
            Place::Variable(all, name) => {
                access(all.lock().unwrap().entry(name.into()).or_default())
            }
        }
        Ok(())
    }
}

impl Backend for Fake {
    type Program = Variables;
    type Kernel = ();
    type Memory = Box<Mutex<[u8; 8]>>;
    const NAME: &str = "test/fake";

    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn describe(&self, _: &Job<'_>) -> std::result::Result<Description, Bypass> {
        Ok(Description::default())
    }

    fn build(&self, _: &Job<'_>) -> Result<Variables> {
        self.builds.fetch_add(1, SeqCst);
        drop(self.gate.read());
        self.failures.lock().unwrap().pop_front().map_or_else(|| Ok(Variables::default()), Err)
    }

    fn binary(&self, _: &Variables) -> Result<Vec<u8>> {
        unreachable!("there is no daemon")
    }

    fn load(&self, _: &Job<'_>, _: &[u8]) -> Result<Variables> {
        unreachable!("there is no daemon")
    }

    fn kernel(&self, _: &Variables, _: &str) -> Result<()> {
        Ok(())
    }

    fn allocate(&self, _: usize, _: usize) -> Result<Self::Memory> {
        Ok(Box::new(Mutex::new([0xAA; 8])))
    }

    fn address(&self, memory: &Self::Memory) -> u64 {
        std::ptr::from_ref(&**memory).addr() as u64
    }

    fn write(&self, _: usize, to: Place<'_, Self>, offset: usize, bytes: &[u8]) -> Result<()> {
        Self::access(to, |value| value[offset..][..bytes.len()].copy_from_slice(bytes))
    }

    fn read(&self, _: usize, from: Place<'_, Self>, offset: usize, bytes: &mut [u8]) -> Result<()> {
        Self::access(from, |value| bytes.copy_from_slice(&value[offset..][..bytes.len()]))
    }
}

fn image(kernel: &'static str, globals: &'static [(&str, [u8; 8])]) -> Image<'static> {
    let property = |(name, value): &'static (&str, [u8; 8])| Property {
        set: "SYCL/device globals",
        name,
        value: Value::Bytes(value),
    };
    let properties = globals.iter().map(property).collect();
    Image { target: "spir64", entries: vec![kernel], properties, ..Image::default() }
}

fn set_up(images: Vec<Image<'static>>) -> (Arc<ProgramManager<'static>>, Context<'static, Fake>) {
    static NO_DAEMON: LazyLock<Cache> =
        LazyLock::new(|| Cache::new(Settings::new(Endpoint::Unix("/dev/null/none".into()))));
    let manager = Arc::new(ProgramManager::new(Environment::default()));
    manager.register(images).unwrap();
    let fake = Fake {
        devices: ["a", "b"].map(|name| Device::new(DeviceKind::OpenClGpu, name)),
        builds: 0.into(),
        failures: Mutex::default(),
        gate: RwLock::default(),
    };
    (manager.clone(), Context::new(manager, fake, &NO_DAEMON))
}

/// How many builds there have been, once `kernel` is made for the first device.
fn builds_after(context: &Context<'_, Fake>, kernel: &str) -> Result<usize> {
    context.kernel(0, kernel, &Request::default()).map(|_| context.backend().builds.load(SeqCst))
}

fn read(context: &Context<'_, Fake>, device: usize, id: &str) -> Result<[u8; 8]> {
    let mut bytes = [0xFF; 8];
    context.read_global(device, Id(id), 0, &mut bytes).map(|()| bytes)
}

fn with_option(option: &str) -> Request {
    Request {
        options: Options { compile: option.into(), link: String::new() },
        ..Request::default()
    }
}

#[test]
fn a_program_is_keyed_by_image_device_options_and_constants() {
    let (_, context) = set_up(vec![Image { entries: vec!["a", "b"], ..image("", &[]) }]);
    let constant = Request { constants: [(1, vec![2])].into(), ..Request::default() };
    let plain = Request::default();
    let other = with_option("-O0");
    let requests = [
        (0, "a", &plain),
        (0, "b", &plain),
        (1, "a", &plain),
        (0, "a", &constant),
        (0, "a", &other),
    ];
    let all =
        || requests.map(|(device, name, request)| context.kernel(device, name, request).unwrap());
    let (first, again) = (all(), all());
    assert_eq!(context.backend().builds.load(SeqCst), 4);
    assert!(first.iter().zip(&again).all(|(first, again)| Arc::ptr_eq(first, again)));
    assert!(
        Arc::ptr_eq(&first[0].program, &first[1].program) && !Arc::ptr_eq(&first[0], &first[1])
    );
    assert_eq!(builds_after(&context, "c"), Err(Error::UnknownKernel("c".into())));
    assert_eq!(context.kernel(2, "a", &plain).err(), Some(Error::UnknownDevice(2)));
}

#[test]
fn concurrent_requests_share_one_build_and_other_programs_do_not_wait_for_it() {
    let (_, context) = set_up(vec![image("a", &[]), image("b", &[])]);
    let (fake, asking) = (context.backend(), AtomicUsize::new(0));
    let closed = fake.gate.write();
    thread::scope(|threads| {
        for name in ["a", "b"].repeat(4) {
            let (context, asking) = (&context, &asking);
            threads.spawn(move || {
                asking.fetch_add(1, SeqCst);
                builds_after(context, name).unwrap()
            });
        }
        wait_until("both are building", || {
            asking.load(SeqCst) == 8 && fake.builds.load(SeqCst) >= 2
        });
        drop(closed);
    });
    assert_eq!(fake.builds.load(SeqCst), 2);
}

#[test]
fn a_compile_error_is_remembered_and_other_failures_are_not() {
    let (_, context) = set_up(vec![image("a", &[]), image("b", &[])]);
    let (compile, lost) = (Error::Compile("log".into()), Error::Backend("device lost".into()));
    context.backend().failures.lock().unwrap().extend([compile.clone(), lost.clone()]);
    let results = ["a", "a", "b", "b"].map(|kernel| builds_after(&context, kernel));
    assert_eq!(results, [Err(compile.clone()), Err(compile), Err(lost), Ok(3)]);
}

#[test]
fn out_of_memory_drops_the_programs_that_hold_no_value_and_tries_once_more() {
    let (_, context) = set_up(vec![image("a", &[]), image("b", &[]), image("c", &[IN_IMAGE])]);
    context.write_global(0, Id("in_image"), 0, &[7; 8]).unwrap();
    assert_eq!(builds_after(&context, "a"), Ok(2));
    context.backend().failures.lock().unwrap().extend(vec![Error::OutOfMemory; 3]);
    let results = ["b", "b", "a", "c"].map(|kernel| builds_after(&context, kernel));
    assert_eq!(results, [Err(Error::OutOfMemory), Ok(6), Ok(7), Ok(7)]);
    assert_eq!(read(&context, 0, "in_image"), Ok([7; 8]));
}

#[test]
fn the_host_and_the_images_register_a_global_in_either_order() {
    let (manager, context) = set_up(vec![image("a", &[IN_IMAGE])]);
    assert_eq!(manager.global(Id("in_image")).unwrap().host_address, None);
    manager.register_global("in_image", 0x10, &[]);
    manager.register_global("in_context", 0x20, &[1, 2]);
    assert_eq!(manager.global(Host(0x20)), Err(Error::UnknownGlobal("at 0x20".into())));
    manager.register(vec![image("b", &[IN_CONTEXT])]).unwrap();
    for (id, address, scope) in
        [("in_image", 0x10, Scope::Image), ("in_context", 0x20, Scope::Context)]
    {
        let global = manager.global(Host(address)).unwrap();
        assert_eq!((global.size, global.scope, global.host_address), (8, scope, Some(address)));
        assert_eq!(manager.global(Id(id)), Ok(global));
    }
    assert_eq!(read(&context, 0, "in_context"), Ok([1, 2, 0, 0, 0, 0, 0, 0]));
}

#[test]
fn programs_share_a_globals_allocation_and_devices_do_not() {
    let (_, context) = set_up(vec![image("a", &[IN_CONTEXT]), image("b", &[IN_CONTEXT])]);
    let address = |device, kernel| {
        let kernel = context.kernel(device, kernel, &Request::default()).unwrap();
        kernel.program.native.lock().unwrap()["in_context"]
    };
    assert_eq!(address(0, "a"), address(0, "b"));
    assert_ne!(address(0, "a"), address(1, "a"));
    context.write_global(1, Id("in_context"), 6, &[3, 4]).unwrap();
    let values = [0, 1].map(|device| read(&context, device, "in_context"));
    assert_eq!(values, [Ok([0; 8]), Ok([0, 0, 0, 0, 0, 0, 3, 4])]);
}

#[test]
fn copies_are_checked_against_the_globals_size() {
    let (_, context) = set_up(vec![image("a", &[IN_CONTEXT, IN_IMAGE])]);
    for id in ["in_context", "in_image"] {
        for (offset, length) in [(0, 9), (8, 1), (9, 0), (usize::MAX, 2)] {
            let refusal = Err(Error::OutOfBounds { id: id.into(), offset, length, size: 8 });
            assert_eq!(context.write_global(0, Id(id), offset, &vec![0; length]), refusal);
            assert_eq!(context.read_global(0, Id(id), offset, &mut vec![0; length]), refusal);
        }
        assert_eq!(context.write_global(0, Id(id), 8, &[]), Ok(()));
    }
}

#[test]
fn a_global_with_image_scope_must_be_in_one_program() {
    let ambiguous = Err(Error::AmbiguousGlobal("in_image".into()));
    let (_, context) = set_up(vec![image("a", &[IN_IMAGE]), image("b", &[IN_IMAGE])]);
    assert_eq!(read(&context, 0, "in_image"), ambiguous);

    let native = Image { target: "spir64_gen", ..image("a", &[IN_IMAGE]) };
    let (_, context) = set_up(vec![image("a", &[IN_IMAGE]), native]);
    let kernel = context.kernel(0, "a", &with_option("-O0")).unwrap();
    context.write_global(0, Id("in_image"), 0, &[5; 8]).unwrap();
    assert_eq!(kernel.program.native.lock().unwrap()["in_image"], [5; 8]);
    assert_eq!(builds_after(&context, "a"), Ok(2));
    assert_eq!(read(&context, 0, "in_image"), ambiguous);

    let (_, context) = set_up(vec![image("a", &[("x", [4; 8])]), image("b", &[("x", [8; 8])])]);
    assert_eq!(read(&context, 0, "x"), Err(Error::ConflictingGlobal("x".into())));
}

#[test]
fn unregistering_removes_kernels_programs_and_the_globals_that_no_other_image_has() {
    let (manager, context) = set_up(vec![image("kept", &[("shared", IN_CONTEXT.1)])]);
    let load =
        || manager.register(vec![image("a", &[IN_CONTEXT, ("shared", IN_CONTEXT.1)])]).unwrap();
    let registration = load();
    manager.register_global("in_context", 0x20, &[]);
    let program = Arc::downgrade(&context.kernel(0, "a", &Request::default()).unwrap().program);
    for id in ["in_context", "shared"] {
        context.write_global(0, Id(id), 0, &[9; 8]).unwrap();
    }

    manager.unregister(registration);
    assert_eq!(builds_after(&context, "a"), Err(Error::UnknownKernel("a".into())));
    assert!(program.upgrade().is_none() && manager.global(Host(0x20)).is_err());
    load();
    assert_eq!(builds_after(&context, "a"), Ok(2));
    assert_eq!(["in_context", "shared"].map(|id| read(&context, 0, id)), [Ok([0; 8]), Ok([9; 8])]);
}
